// Weighting each row by one number, as experts and streams are, and the gradient of those numbers. ggml's mul makes a
// call for every element there, and its sum_rows runs on one thread.

#include "ggml.h"
#include "kernel-math.h"

static const float * source_row(const ggml_tensor * node, int source, int64_t row) {
    return static_cast<const float *>(node->src[source]->data) + row*node->src[source]->ne[0];
}

// Sources, both contiguous: the rows, and a weight for each.
extern "C" void engraft_weighted_rows(ggml_tensor * node, int ith, int nth, void *) {
    const int64_t width = node->ne[0], rows = ggml_nrows(node);
    for (int64_t row = rows*ith/nth; row < rows*(ith + 1)/nth; ++row) {
        const float * in = source_row(node, 0, row), weight = *source_row(node, 1, row);
        float * out = static_cast<float *>(node->data) + row*width;
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) {
            out[i] = in[i]*weight;
        }
    }
}

// Sources: two contiguous tensors of one shape. The result has the dot product of each pair of rows.
extern "C" void engraft_row_products(ggml_tensor * node, int ith, int nth, void *) {
    const int64_t width = node->src[0]->ne[0], rows = ggml_nrows(node);
    for (int64_t row = rows*ith/nth; row < rows*(ith + 1)/nth; ++row) {
        static_cast<float *>(node->data)[row] = dot(width, source_row(node, 0, row), source_row(node, 1, row));
    }
}
