// The one kernel of engraft's that GPUs compute too: dy · W, the backward pass of MUL_MAT and MUL_MAT_ID.
//
// Its node is a CUSTOM one that holds the CPU's function, so it gives the same result wherever the scheduler puts it.
// The sources are W [K, N] and dy [N, M], for a result [K, M]; or the experts W [K, N, E], dy [N, used, tokens] and the
// experts' ids [used, tokens], for a result [K, used, tokens].
#pragma once

#include "ggml.h"

#include <cstring>

// Vulkan cuts its submits by the work in them, and a driver's watchdog ends one that runs for seconds.
inline uint64_t engraft_product_flops(const ggml_tensor * node) {
    return 2*uint64_t(ggml_nelements(node))*node->src[1]->ne[0];
}

inline bool engraft_is_device_product(const ggml_tensor * node) {
    if (node->op != GGML_OP_CUSTOM || strcmp(node->name, "transposed_product") != 0) {
        return false;
    }
    const ggml_tensor * w = node->src[0], * dy = node->src[1], * ids = node->src[2];
    return ggml_is_contiguous(w) && !w->view_src && w->ne[3] == 1 && (ids || w->ne[2] == 1) &&
           ggml_is_contiguous(dy) && dy->type == GGML_TYPE_F32 && (!ids || (dy->ne[1] == ids->ne[0] && dy->ne[3] == 1));
}
