// Gates, each in one pass. ggml's sigmoid and silu_back take their exponentials one at a time.
// All sources are contiguous and of the result's shape.

#include "ggml.h"
#include "kernel-math.h"

static const float * values(const ggml_tensor * node, int source) {
    return static_cast<const float *>(node->src[source]->data);
}

// Whole rows, so that which numbers fall into a loop's unvectorised end does not depend on the threads.
template <typename Value>
static void fill(ggml_tensor * node, int ith, int nth, const Value & value) {
    float * out = static_cast<float *>(node->data);
    for (int64_t row = ggml_nrows(node)*ith/nth, end = ggml_nrows(node)*(ith + 1)/nth; row < end; ++row) {
        const int64_t first = row*node->ne[0], last = first + node->ne[0];
#pragma omp simd
        for (int64_t i = first; i < last; ++i) {
            out[i] = value(i);
        }
    }
}

extern "C" void engraft_sigmoid(ggml_tensor * node, int ith, int nth, void *) {
    const float * x = values(node, 0);
    fill(node, ith, nth, [=](int64_t i) { return 1/(1 + exponential(-x[i])); });
}

// Sources: the gradient of a sigmoid's result, and that result.
extern "C" void engraft_sigmoid_back(ggml_tensor * node, int ith, int nth, void *) {
    const float * dy = values(node, 0), * y = values(node, 1);
    fill(node, ith, nth, [=](int64_t i) { return dy[i]*y[i]*(1 - y[i]); });
}

// The gradient at the gate. Sources: that of silu(gate) * up, gate, and up.
extern "C" void engraft_swiglu_back(ggml_tensor * node, int ith, int nth, void *) {
    const float * dy = values(node, 0), * gate = values(node, 1), * up = values(node, 2);
    fill(node, ith, nth, [=](int64_t i) {
        const float sigmoid = 1/(1 + exponential(-gate[i]));
        return dy[i]*up[i]*sigmoid*(1 + gate[i]*(1 - sigmoid));
    });
}
