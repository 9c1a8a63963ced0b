// kernel-dequantise.h on its own, so that it can be checked and timed against ggml's dequantisers.

#if defined(__AVX2__) && defined(__F16C__)

#include "kernel-dequantise.h"

#include <algorithm>

// Weights go to `out` over and over, `room` at a time, as they go to the products' panels.
extern "C" void engraft_dequantise(ggml_type type, const char * source, int64_t count, float * out, int64_t room, bool stock) {
    for (int64_t first = 0; first < count; first += room) {
        const char *  at   = source + ggml_row_size(type, first);
        const int64_t part = std::min(room, count - first);
        stock ? ggml_get_type_traits(type)->to_float(at, out, part) : engraft::dequantise(type, at, out, part);
    }
}

#endif
