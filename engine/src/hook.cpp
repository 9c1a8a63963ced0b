// Applies overlays while the model runs: one graph input for each site, filled for each micro-batch.

#include "engram-internal.h"

#include "llama-context.h"
#include "llama-impl.h"
#include "llama-kv-cache-iswa.h"
#include "llama-kv-cache.h"
#include "llama-memory-hybrid-iswa.h"
#include "llama-memory-hybrid.h"
#include "llama-model.h"

#include <cmath>
#include <stdexcept>

namespace {

class llm_graph_input_engram : public llm_graph_input_i {
public:
    explicit llm_graph_input_engram(std::shared_ptr<const llama_engram_set> set) : set(std::move(set)) {}

    bool can_reuse(const llm_graph_params & params) override {
        return params.cparams.engram == set && deltas.begin()->second->ne[1] == params.ubatch.n_tokens;
    }

    void set_input(const llama_ubatch * ubatch) override {
        std::vector<std::vector<hit>> hits;
        for (const auto & [overlay, scale] : set->overlays) {
            hits.push_back(match_keys(*overlay, *ubatch));
        }
        for (const auto & [site, tensor] : deltas) {
            if (!tensor->buffer) {
                continue; // no output of this graph depends on the site
            }
            // Adding -0 leaves every float's bits as they are, which +0 does not.
            values.assign(ggml_nelements(tensor), -0.0f);
            for (size_t i = 0; i < hits.size(); ++i) {
                const auto & [overlay, scale] = set->overlays[i];
                if (const auto found = overlay->key_deltas.find(site); found != overlay->key_deltas.end()) {
                    for (const hit & h : hits[i]) {
                        found->second.add_row(h.slot, scale, values.data() + h.token*tensor->ne[0]);
                    }
                }
                if (site == ENGRAM_SITE_TABLE && !overlay->rows.empty()) {
                    add_rows(*overlay, scale);
                }
            }
            ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
        }
    }

    std::map<int, ggml_tensor *> deltas; // by site, F32 [width, n_tokens]
    ggml_tensor * rows = nullptr;        // I32 [n_heads*n_tokens], filled by an earlier input

private:
    struct hit {
        int64_t token;
        int32_t slot;
    };

    std::vector<hit> match_keys(const engram_overlay & overlay, const llama_ubatch & ubatch) {
        std::vector<hit> hits;
        if (overlay.key_length == 0 || !ubatch.token) {
            return hits;
        }
        const uint32_t n_before = overlay.key_length - 1;
        set->history->get_prev_tokens(ubatch, n_before, before);
        for (uint32_t i = 0; i < ubatch.n_tokens; ++i) {
            if (ubatch.is_mixed() && ubatch.type[i]) {
                continue; // an embedding, such as part of an image
            }
            int32_t node = 0;
            for (uint32_t back = 0; back <= n_before; ++back) {
                const llama_token token = back == 0 ? ubatch.token[i] : before[(i + 1)*n_before - back];
                const auto edge = overlay.key_edges.find(engram_overlay::edge(node, token));
                if (edge == overlay.key_edges.end()) {
                    break;
                }
                node = edge->second;
                if (overlay.key_slots[node] >= 0) {
                    hits.push_back({ i, overlay.key_slots[node] });
                }
            }
        }
        return hits;
    }

    // The model's own addresses are read back, so that its hash exists only once in the engine.
    void add_rows(const engram_overlay & overlay, float scale) {
        std::vector<int32_t> gathered(ggml_nelements(rows));
        ggml_backend_tensor_get(rows, gathered.data(), 0, ggml_nbytes(rows));
        for (size_t i = 0; i < gathered.size(); ++i) {
            if (const auto found = overlay.rows.find(gathered[i]); found != overlay.rows.end()) {
                overlay.row_deltas.add_row(found->second, scale, values.data() + i*overlay.row_deltas.width);
            }
        }
    }

    const std::shared_ptr<const llama_engram_set> set;
    std::vector<llama_token> before;
    std::vector<float>       values;
};

llm_graph_input_engram * graph_input(const llm_graph_context & graph) {
    for (const auto & input : graph.res->inputs) {
        if (auto * found = dynamic_cast<llm_graph_input_engram *>(input.get())) {
            return found;
        }
    }
    auto input = std::make_unique<llm_graph_input_engram>(graph.cparams.engram);
    return static_cast<llm_graph_input_engram *>(graph.res->add_input(std::move(input)));
}

// The cache whose cells remember the token at every position.
llama_kv_cache * token_history(llama_memory_i * memory) {
    if (auto * hybrid = dynamic_cast<llama_memory_hybrid *>(memory)) {
        return hybrid->get_mem_attn();
    }
    if (auto * hybrid = dynamic_cast<llama_memory_hybrid_iswa *>(memory)) {
        return hybrid->get_mem_attn()->get_base();
    }
    if (auto * windowed = dynamic_cast<llama_kv_cache_iswa *>(memory)) {
        return windowed->get_base();
    }
    return dynamic_cast<llama_kv_cache *>(memory);
}

void set_overlays(llama_context & ctx, llama_adapter_engram ** adapters, size_t n_adapters, const float * scales) {
    auto set = std::make_shared<llama_engram_set>();
    llama_kv_cache * history = nullptr;
    for (size_t i = 0; i < n_adapters; ++i) {
        const float scale = scales ? scales[i] : 1.0f;
        if (!adapters[i] || adapters[i]->overlay->model != &ctx.get_model() || !std::isfinite(scale)) {
            throw std::runtime_error("each needs a finite scale, and must have been loaded for this context's model");
        }
        if (scale == 0.0f) {
            continue;
        }
        const auto & overlay = adapters[i]->overlay;
        set->overlays.emplace_back(overlay, scale);
        for (const auto & [site, deltas] : overlay->key_deltas) {
            set->sites.insert(site);
        }
        if (!overlay->rows.empty()) {
            set->sites.insert(ENGRAM_SITE_TABLE);
        }
        if (overlay->key_length > 0 && !(history = token_history(ctx.get_memory()))) {
            throw std::runtime_error(format("'%s' has keys, and this model keeps no history of tokens to match them "
                    "against; use a model with attention layers", overlay->path.c_str()));
        }
    }
    set->history = history;
    llama_engram_access::set(ctx, set->sites.empty() ? nullptr : set);
    if (history) {
        history->saves_tokens = true;
    }
}

} // namespace

ggml_tensor * llama_engram_apply(const llm_graph_context & graph, ggml_tensor * cur, int site, ggml_tensor * rows) {
    const auto & set = graph.cparams.engram;
    if (!set || !set->sites.count(site)) {
        return cur;
    }
    const int64_t width = engram_site_width(graph.model, site);
    if (cur->ne[0] != width || cur->ne[1] != graph.n_tokens || !ggml_is_matrix(cur)) {
        return cur; // not one vector a token, so the site counts as not reached and the overlay is refused
    }
    set->reached.insert(site);

    llm_graph_input_engram * input = graph_input(graph);
    ggml_tensor *& deltas = input->deltas[site];
    if (!deltas) {
        deltas = ggml_new_tensor_2d(graph.ctx0, GGML_TYPE_F32, width, graph.n_tokens);
        ggml_set_input(deltas);
        ggml_format_name(deltas, "engram.%s", engram_site_name(site).c_str());
    }
    if (rows) {
        input->rows = ggml_set_name(rows, "engram_rows");
    }
    return ggml_add(graph.ctx0, cur, deltas);
}

void llama_engram_set::require_reached(const llama_model & model) const {
    for (const int site : sites) {
        if (!reached.count(site)) {
            throw std::runtime_error(format("the %s architecture never reaches the site '%s', so an overlay there "
                    "would do nothing", model.arch_name().c_str(), engram_site_name(site).c_str()));
        }
    }
}

void llama_engram_access::set(llama_context & ctx, std::shared_ptr<const llama_engram_set> set) {
    const auto previous = ctx.cparams.engram;
    if (!set && !previous) {
        return;
    }
    ctx.cparams.engram     = set;
    ctx.sched_need_reserve = true;
    try {
        ctx.sched_reserve(); // builds the graph, which shows the sites that it reaches
        if (set) {
            set->require_reached(ctx.model);
        }
    } catch (...) {
        ctx.cparams.engram     = previous;
        ctx.sched_need_reserve = true;
        throw;
    }
}

int32_t llama_set_adapters_engram(llama_context * ctx, llama_adapter_engram ** adapters, size_t n_adapters, const float * scales) {
    try {
        set_overlays(*ctx, adapters, n_adapters, scales);
        return 0;
    } catch (const std::exception & error) {
        LLAMA_LOG_ERROR("cannot apply engram overlays: %s\n", error.what());
        return -1;
    }
}
