// Runs device-vulkan.comp. It is a part of ggml-vulkan.cpp.
#pragma once

#include "device-product.h"

struct engraft_vk_parameters {
    uint32_t K, N, n_rows, used, rows_offset, dy_offset;
};

// As in the shader. An expert has few rows, so its tiles are half as tall as those of one matrix.
constexpr uint32_t ENGRAFT_VK_COLUMNS = 128;
constexpr uint32_t engraft_vk_tile_rows(bool experts) { return experts ? 32 : 64; }

template <typename Create>
void engraft_vk_create_pipelines(vk_device & device, const Create & create) {
#define ENGRAFT_SHADER(type, name) { GGML_TYPE_##type, "engraft_" #name, engraft_##name##_len, engraft_##name##_data }
    const struct { ggml_type type; const char * name; size_t length; const void * data; } shaders[] = {
        ENGRAFT_SHADER(F32, f32),         ENGRAFT_SHADER(F16, f16),         ENGRAFT_SHADER(BF16, bf16),
        ENGRAFT_SHADER(Q1_0, q1_0),       ENGRAFT_SHADER(Q2_0, q2_0),       ENGRAFT_SHADER(Q4_0, q4_0),
        ENGRAFT_SHADER(Q4_1, q4_1),       ENGRAFT_SHADER(Q5_0, q5_0),       ENGRAFT_SHADER(Q5_1, q5_1),
        ENGRAFT_SHADER(Q8_0, q8_0),       ENGRAFT_SHADER(Q2_K, q2_k),       ENGRAFT_SHADER(Q3_K, q3_k),
        ENGRAFT_SHADER(Q4_K, q4_k),       ENGRAFT_SHADER(Q5_K, q5_k),       ENGRAFT_SHADER(Q6_K, q6_k),
        ENGRAFT_SHADER(IQ1_S, iq1_s),     ENGRAFT_SHADER(IQ1_M, iq1_m),     ENGRAFT_SHADER(IQ2_XXS, iq2_xxs),
        ENGRAFT_SHADER(IQ2_XS, iq2_xs),   ENGRAFT_SHADER(IQ2_S, iq2_s),     ENGRAFT_SHADER(IQ3_XXS, iq3_xxs),
        ENGRAFT_SHADER(IQ3_S, iq3_s),     ENGRAFT_SHADER(IQ4_NL, iq4_nl),   ENGRAFT_SHADER(IQ4_XS, iq4_xs),
        ENGRAFT_SHADER(MXFP4, mxfp4),     ENGRAFT_SHADER(NVFP4, nvfp4),     ENGRAFT_SHADER(TQ1_0, tq1_0),
        ENGRAFT_SHADER(TQ2_0, tq2_0),
    };
#undef ENGRAFT_SHADER
    for (const auto & shader : shaders) {
        for (const bool experts : { false, true }) {
            const uint32_t rows = engraft_vk_tile_rows(experts);
            create(device, device->pipeline_engraft[shader.type][experts], shader.name, shader.length, shader.data, "main", 4,
                   sizeof(engraft_vk_parameters), { ENGRAFT_VK_COLUMNS, 1, 1 }, { rows/32 }, 1, true);
        }
    }
}

// With experts, each may leave one tile partly empty.
inline uint32_t engraft_vk_tiles(const ggml_tensor * node) {
    const int64_t n_rows = ggml_nrows(node), rows = engraft_vk_tile_rows(node->src[2]);
    return node->src[2] ? n_rows/rows + std::min(node->src[0]->ne[2], n_rows) : CEIL_DIV(n_rows, rows);
}

inline bool engraft_vk_supports(const vk_device & device, const ggml_tensor * node) {
    if (!engraft_is_device_product(node)) {
        return false;
    }
    const ggml_tensor * w = node->src[0], * ids = node->src[2];
    const auto & limits = device->properties.limits;
    // The shader counts in 32 bits, and a sorted row holds its token in 16.
    const size_t largest = std::max({ ggml_nbytes(w), ggml_nbytes(node->src[1]), ggml_nbytes(node) });
    return device->pipeline_engraft[w->type][0] && largest <= limits.maxStorageBufferRange && (!ids || ids->ne[1] <= UINT16_MAX) &&
           engraft_vk_tiles(node) <= limits.maxComputeWorkGroupCount[1];
}

// Leaves the tiles in the back end's scratch buffer, in the form that its own MUL_MAT_ID uses.
inline vk_subbuffer engraft_vk_sort_rows(ggml_backend_vk_context * ctx, vk_context & subctx, const ggml_tensor * node, uint32_t rows_offset) {
    const ggml_tensor * ids = node->src[2];
    const size_t size = sizeof(uint32_t)*(rows_offset + engraft_vk_tiles(node)*engraft_vk_tile_rows(true));
    if (ctx->prealloc_size_split_k < size) {
        ctx->prealloc_size_split_k = size;
        ggml_vk_preallocate_buffers(ctx, subctx);
    }
    ggml_pipeline_request_descriptor_sets(ctx, ctx->device->pipeline_count_experts, 1);
    if (ctx->prealloc_split_k_need_sync) {
        ggml_vk_sync_buffers(ctx, subctx);
    }
    vk_op_count_experts_push_constants parameters = {};
    parameters.ne00           = ids->ne[0];
    parameters.ne01           = ids->ne[1];
    parameters.nb00           = ids->nb[0]/sizeof(int32_t);
    parameters.nb01           = ids->nb[1]/sizeof(int32_t);
    parameters.a_offset       = get_misalign_bytes(ctx, ids)/sizeof(int32_t);
    parameters.n_experts      = node->src[0]->ne[2];
    parameters.row_tile_size  = engraft_vk_tile_rows(true);
    parameters.row_ids_offset = rows_offset;
    init_pushconst_fastdiv(parameters);

    const vk_subbuffer sorted = { ctx->prealloc_split_k, 0, size };
    ggml_vk_dispatch_pipeline(ctx, subctx, ctx->device->pipeline_count_experts,
                              { ggml_vk_tensor_subbuffer(ctx, ids, true), sorted, ggml_vk_tensor_subbuffer(ctx, node) }, parameters, { 1, 1, 1 });
    ggml_vk_sync_buffers(ctx, subctx);
    ctx->prealloc_split_k_need_sync = true;
    return sorted;
}

inline void engraft_vk_compute(ggml_backend_vk_context * ctx, vk_context & subctx, const ggml_tensor * node) {
    const ggml_tensor * w = node->src[0], * dy = node->src[1], * ids = node->src[2];
    const uint32_t tiles = engraft_vk_tiles(node);
    const engraft_vk_parameters parameters = {
        uint32_t(w->ne[0]), uint32_t(w->ne[1]), uint32_t(ggml_nrows(node)), uint32_t(ids ? ids->ne[0] : 0), 1 + 2*tiles,
        uint32_t(get_misalign_bytes(ctx, dy)/sizeof(float)),
    };
    const vk_subbuffer rows   = ggml_vk_tensor_subbuffer(ctx, dy, true);
    const vk_subbuffer sorted = ids ? engraft_vk_sort_rows(ctx, subctx, node, parameters.rows_offset) : rows;

    vk_pipeline & pipeline = ctx->device->pipeline_engraft[w->type][ids != nullptr];
    ggml_pipeline_request_descriptor_sets(ctx, pipeline, 1);
    ggml_vk_dispatch_pipeline(ctx, subctx, pipeline, { ggml_vk_tensor_subbuffer(ctx, w), rows, sorted, ggml_vk_tensor_subbuffer(ctx, node) },
                              parameters, { parameters.K, tiles, 1 });
}
