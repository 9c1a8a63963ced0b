// Tells models apart while letting any quantisation of one model pass. docs/format.md specifies the result.

#include "engram-internal.h"

#include "llama-model.h"

#include <algorithm>

namespace {

uint64_t hash_shape(const llama_model & model) {
    const auto & hparams = model.hparams;
    engram_hash hash;
    hash.text(model.arch_name());
    hash.number(hparams.n_embd);
    hash.number(hparams.n_layer());
    hash.number(hparams.n_expert);
    for (uint32_t il = 0; il < hparams.n_layer(); ++il) {
        hash.number(hparams.n_head(il));
        hash.number(hparams.n_ff(il));
    }
    return hash.value;
}

uint64_t hash_tokenizer(const llama_vocab & vocab) {
    engram_hash hash;
    for (uint32_t id = 0; id < vocab.n_tokens(); ++id) {
        hash.text(vocab.token_get_text(id));
    }
    return hash.value;
}

uint64_t hash_addressing(const llama_model & model) {
    const auto & hparams = model.hparams;
    engram_hash hash;
    if (hparams.ple_n_heads == 0) {
        return hash.value;
    }
    if (model.arch == LLM_ARCH_DEEPSEEK41) {
        hash.number(hparams.engram_pad_id);
        for (const auto id : model.engram_token_map) {
            hash.number(id);
        }
    } else {
        hash.number(hparams.ple_eos_token_id);
    }
    for (uint32_t j = 0; j < engram_table_readers(model)*hparams.ple_ngram_size; ++j) {
        hash.number(hparams.ple_layer_multipliers[j]);
    }
    for (uint32_t h = 0; h < engram_table_readers(model)*hparams.ple_n_heads; ++h) {
        hash.number(hparams.ple_head_offsets[h]);
        hash.number(hparams.ple_head_vocab_sizes[h]);
    }
    return hash.value;
}

// Quantisation leaves the norms' weights in F32, and training changes them.
uint64_t hash_norms(const llama_model & model) {
    engram_hash hash;
    for (uint32_t il = 0; il < model.hparams.n_layer(); ++il) {
        const auto & layer = model.layers[il];
        for (const ggml_tensor * norm : { layer.attn_norm, layer.ffn_norm, layer.hc_attn_norm }) {
            if (norm && norm->type == GGML_TYPE_F32) {
                float values[64];
                const size_t size = std::min(sizeof(values), ggml_nbytes(norm));
                ggml_backend_tensor_get(norm, values, 0, size);
                hash.bytes(values, size);
            }
        }
    }
    return hash.value;
}

// The token embedding is the one matrix that no back end repacks.
void sample_embedding(const ggml_tensor * embedding, float * sample) {
    constexpr int64_t n_rows = 16, per_row = LLAMA_ENGRAM_SAMPLE / n_rows;

    std::vector<uint8_t> raw(ggml_row_size(embedding->type, embedding->ne[0]));
    std::vector<float>   values(std::max(embedding->ne[0], per_row));
    const ggml_to_float_t to_float = ggml_get_type_traits(embedding->type)->to_float;
    for (int64_t i = 0; i < n_rows; ++i) {
        const int64_t row = (2*i + 1)*embedding->ne[1] / (2*n_rows);
        const bool    f32 = embedding->type == GGML_TYPE_F32;
        ggml_backend_tensor_get(embedding, f32 ? (void *) values.data() : raw.data(), row*embedding->nb[1], raw.size());
        if (!f32 && to_float) {
            to_float(raw.data(), values.data(), embedding->ne[0]);
        }
        std::copy_n(values.begin(), per_row, sample + i*per_row);
    }
}

} // namespace

void llama_engram_get_fingerprint(const llama_model * model, llama_engram_fingerprint * out) {
    *out = { hash_shape(*model), hash_tokenizer(model->vocab), hash_addressing(*model), hash_norms(*model), {} };
    if (model->tok_embd) {
        sample_embedding(model->tok_embd, out->sample);
    }
}
