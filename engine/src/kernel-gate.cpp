// SwiGLU's gradient at its gate, in one pass. ggml's silu_back takes its exponentials one at a time.

#include "ggml.h"
#include "kernel-math.h"

// Sources, all contiguous and of the result's shape: the gradient of silu(gate) * up, gate, and up.
extern "C" void engraft_swiglu_back(ggml_tensor * node, int ith, int nth, void *) {
    const auto values = [&](int source) { return static_cast<const float *>(node->src[source]->data); };
    const float * dy = values(0), * gate = values(1), * up = values(2);
    float * out = static_cast<float *>(node->data);
    // Whole rows, so that which numbers fall into a loop's unvectorised end does not depend on the threads.
    for (int64_t row = ggml_nrows(node)*ith/nth; row < ggml_nrows(node)*(ith + 1)/nth; ++row) {
        const int64_t first = row*node->ne[0], last = first + node->ne[0];
#pragma omp simd
        for (int64_t i = first; i < last; ++i) {
            const float sigmoid = 1/(1 + exponential(-gate[i]));
            out[i] = dy[i]*up[i]*sigmoid*(1 + gate[i]*(1 - sigmoid));
        }
    }
}
