// Gives overlays to a context, or to one of its sequences.

#include "engram-internal.h"

#include "llama-context.h"
#include "llama-impl.h"
#include "llama-kv-cache-dsv4.h"
#include "llama-kv-cache-iswa.h"
#include "llama-kv-cache.h"
#include "llama-memory-hybrid-iswa.h"
#include "llama-memory-hybrid.h"
#include "llama-model.h"

#include <cmath>
#include <stdexcept>

namespace {

// The cache whose cells remember the token at every position.
llama_kv_cache * token_history(llama_memory_i * memory) {
    if (auto * hybrid = dynamic_cast<llama_memory_hybrid *>(memory)) {
        return hybrid->get_mem_attn();
    }
    if (auto * hybrid = dynamic_cast<llama_memory_hybrid_iswa *>(memory)) {
        return hybrid->get_mem_attn()->get_base();
    }
    if (auto * compressed = dynamic_cast<llama_kv_cache_dsv4 *>(memory)) {
        return compressed->get_raw()->get_swa();
    }
    if (auto * windowed = dynamic_cast<llama_kv_cache_iswa *>(memory)) {
        return windowed->get_base();
    }
    return dynamic_cast<llama_kv_cache *>(memory);
}

// `kept` is the set that the new choice joins, if any.
void attach(llama_context & ctx, llama_engram_set * kept, llama_seq_id seq_id,
        llama_adapter_engram ** adapters, size_t n_adapters, const float * scales) {
    llama_kv_cache * history = token_history(ctx.get_memory());
    std::set<int>    sites   = kept ? kept->sites : std::set<int>();
    engram_choice    choice;
    for (size_t i = 0; i < n_adapters; ++i) {
        const float scale = scales ? scales[i] : 1.0f;
        if (!adapters[i] || adapters[i]->overlay->model != &ctx.get_model() || !std::isfinite(scale)) {
            throw std::runtime_error("each needs a finite scale, and must have been loaded for this context's model");
        }
        const auto & overlay = adapters[i]->overlay;
        if (overlay->notes && !adapters[i]->notes_are_read) {
            throw std::runtime_error(format("'%s' holds notes, which this program would not read; use llama-server or "
                    "llama-cli, or see llama-engram-notes.h", overlay->path.c_str()));
        }
        if (overlay->key_length > 0 && !history) {
            throw std::runtime_error(format("'%s' has keys, and this model keeps no history of tokens to match them "
                    "against; use a model with attention layers", overlay->path.c_str()));
        }
        for (const auto & [site, deltas] : overlay->key_deltas) {
            sites.insert(site);
        }
        if (!overlay->rows.empty()) {
            sites.insert(ENGRAM_SITE_TABLE);
        }
        if (scale != 0.0f) {
            choice.emplace_back(overlay, scale);
        }
    }
    if (kept && kept->sites == sites) {
        kept->choices[seq_id] = choice;
        return;
    }
    auto set = kept ? std::make_shared<llama_engram_set>(*kept) : std::make_shared<llama_engram_set>();
    set->choices[seq_id] = choice;
    set->sites           = sites;
    set->history         = history;
    // A sequence's own choice is kept even if it is empty, since it holds against a later default.
    llama_engram_access::set(ctx, set->empty() && seq_id < 0 && !kept ? nullptr : set);
    if (history && n_adapters > 0) {
        history->saves_tokens = true; // for rows too: saved state must keep its form when a later overlay has keys
    }
}

template <typename Call>
int32_t logging_failure(Call call) {
    try {
        call();
        return 0;
    } catch (const std::exception & error) {
        LLAMA_LOG_ERROR("cannot apply engram overlays: %s\n", error.what());
        return -1;
    }
}

} // namespace

const engram_choice * llama_engram_set::choice_of(llama_seq_id seq_id) const {
    const auto found = choices.find(choices.count(seq_id) ? seq_id : -1);
    return found == choices.end() ? nullptr : &found->second;
}

void llama_engram_set::require_reached(const llama_model & model) const {
    for (const int site : sites) {
        if (!reached.count(site)) {
            throw std::runtime_error(format("the %s architecture never reaches the site '%s', so an overlay there "
                    "would do nothing", model.arch_name().c_str(), engram_site_name(site).c_str()));
        }
    }
}

void llama_engram_access::set(llama_context & ctx, std::shared_ptr<llama_engram_set> set) {
    const auto previous = ctx.cparams.engram;
    ctx.cparams.engram = set;
    if ((!set || set->empty()) && (!previous || previous->empty())) {
        return;
    }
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
    return logging_failure([&] { attach(*ctx, nullptr, -1, adapters, n_adapters, scales); });
}

int32_t llama_set_adapters_engram_seq(
        llama_context * ctx, llama_seq_id seq_id, llama_adapter_engram ** adapters, size_t n_adapters, const float * scales) {
    return logging_failure([&] {
        attach(*ctx, ctx->get_cparams().engram.get(), std::max(seq_id, -1), adapters, n_adapters, scales);
    });
}
