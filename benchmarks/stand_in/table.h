// Gives the llama architecture an n-gram table of zeros, whose rows are added to the stream before one layer.
#pragma once

#include "engram-internal.h"
#include "llama-kv-cache.h"
#include "models.h"

inline void stand_in_load(llama_model_loader & ml, llama_hparams & hparams) {
    std::vector<uint32_t> layers;
    if (!ml.get_arr(LLM_KV_PLE_LAYERS, layers, false)) {
        return;
    }
    hparams.is_ple_impl.set(layers.at(0));
    ml.get_key(LLM_KV_PLE_NGRAM_SIZE,             hparams.ple_ngram_size);
    ml.get_key(LLM_KV_PLE_HEADS_PER_NGRAM,        hparams.ple_heads_per_ngram);
    ml.get_key(LLM_KV_PLE_EOS_TOKEN_ID,           hparams.ple_eos_token_id);
    ml.get_key(LLM_KV_EMBEDDING_LENGTH_PER_LAYER, hparams.ple_head_dim);
    ml.get_key(LLM_KV_RESIDUAL_SCALE,             hparams.f_residual_scale); // of the rows; this architecture has no other
    ml.get_arr(LLM_KV_PLE_LAYER_MULTIPLIERS,      hparams.ple_layer_multipliers);
    hparams.ple_n_heads  = (hparams.ple_ngram_size - 1)*hparams.ple_heads_per_ngram;
    hparams.dsv4_hc_mult = 1;

    std::vector<uint32_t> offsets, sizes;
    ml.get_arr(LLM_KV_PLE_HEAD_OFFSETS,     offsets);
    ml.get_arr(LLM_KV_PLE_HEAD_VOCAB_SIZES, sizes);
    for (uint32_t head = 0; head < hparams.ple_n_heads; ++head) {
        hparams.ple_head_offsets[head]     = offsets.at(head);
        hparams.ple_head_vocab_sizes[head] = sizes.at(head);
    }
}

// The rows' numbers, by qwen4exp's hash.
struct stand_in_rows : llm_graph_input_i {
    stand_in_rows(const llama_hparams & hparams, const llama_memory_context_i * memory) : hparams(hparams), memory(memory) {}

    bool can_reuse(const llm_graph_params & params) override {
        memory = params.mctx;
        return numbers->ne[0] == int64_t(hparams.ple_n_heads)*params.ubatch.n_tokens;
    }

    void set_input(const llama_ubatch * ubatch) override {
        const uint32_t    reach = hparams.ple_ngram_size - 1;
        const llama_token end   = hparams.ple_eos_token_id;
        std::vector<llama_token> before;
        std::vector<int32_t>     found;
        static_cast<const llama_kv_cache_context *>(memory)->get_prev_tokens(*ubatch, reach, before);
        for (uint32_t i = 0; i < ubatch->n_tokens; ++i) {
            uint64_t    hash  = ubatch->token[i]*hparams.ple_layer_multipliers[0];
            llama_token older = -1;
            for (uint32_t back = 1, head = 0; back <= reach; ++back) {
                const llama_token there = before[(i + 1)*reach - back];
                older = older == end || there < 0 ? end : there;
                hash ^= older*hparams.ple_layer_multipliers[back];
                for (; head < back*hparams.ple_heads_per_ngram; ++head) {
                    found.push_back(hparams.ple_head_offsets[head] + hash % hparams.ple_head_vocab_sizes[head]);
                }
            }
        }
        ggml_backend_tensor_set(numbers, found.data(), 0, ggml_nbytes(numbers));
    }

    const llama_hparams            hparams;
    const llama_memory_context_i * memory;
    ggml_tensor *                  numbers = nullptr; // I32 [heads*tokens]
};

inline ggml_tensor * stand_in_apply(const llm_graph_context & graph, ggml_tensor * stream, int layer) {
    const auto & hparams = graph.hparams;
    if (!hparams.ple_n_heads || !hparams.is_ple(layer)) {
        return stream;
    }
    ggml_context * ctx   = graph.ctx0;
    auto           input = std::make_unique<stand_in_rows>(hparams, graph.mctx);
    ggml_tensor * numbers = input->numbers = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, hparams.ple_n_heads*graph.n_tokens);
    ggml_set_input(numbers);
    graph.res->add_input(std::move(input));

    // The zeros are made from the numbers, since an input that no node reads gets no memory.
    ggml_tensor * rows = ggml_scale(ctx, ggml_cast(ctx, numbers, GGML_TYPE_F32), 0.0f);
    rows = ggml_repeat_4d(ctx, ggml_reshape_2d(ctx, rows, 1, numbers->ne[0]), hparams.ple_head_dim, numbers->ne[0], 1, 1);
    rows = llama_engram_apply(graph, ggml_reshape_2d(ctx, rows, hparams.n_embd, graph.n_tokens), ENGRAM_SITE_TABLE, { numbers });
    return ggml_add(ctx, stream, ggml_scale(ctx, rows, hparams.f_residual_scale));
}
