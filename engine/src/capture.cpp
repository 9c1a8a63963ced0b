// Hands the model's own graph for one micro-batch to the caller, who differentiates it.

#include "engram-internal.h"

#include "llama-batch.h"
#include "llama-context.h"
#include "llama-impl.h"
#include "llama-memory.h"
#include "llama-model.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <set>
#include <stdexcept>

struct llama_engram_capture {
    std::shared_ptr<llama_engram_set>       set = std::make_shared<llama_engram_set>();
    std::unique_ptr<llm_graph_result>       result;
    std::unique_ptr<void, void (*)(void *)> memory = { nullptr, free };
    ggml_backend_buffer_ptr                 buffer;
    std::vector<ggml_tensor *>              inputs;
};

namespace {

// As in the engine, an input that no node reads gets no memory, and so is not filled. Nor are the caller's own deltas.
std::set<const ggml_tensor *> wanted_tensors(ggml_cgraph * graph) {
    std::set<const ggml_tensor *> wanted;
    for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
        for (const ggml_tensor * source : ggml_graph_node(graph, i)->src) {
            if (source && source->op == GGML_OP_NONE && strncmp(source->name, "engram.", 7) != 0) {
                wanted.insert(source);
            }
        }
    }
    return wanted;
}

void allocate_inputs(llama_engram_capture & capture) {
    ggml_context * graph_ctx = capture.result->get_ctx();
    const size_t alignment = ggml_backend_buft_get_alignment(ggml_backend_cpu_buffer_type());
    const auto   wanted    = wanted_tensors(capture.result->get_gf());

    size_t size = alignment;
    for (ggml_tensor * t = ggml_get_first_tensor(graph_ctx); t; t = ggml_get_next_tensor(graph_ctx, t)) {
        if (t->op == GGML_OP_NONE && !t->view_src) {
            capture.inputs.push_back(t);
            size += wanted.count(t) ? GGML_PAD(ggml_nbytes(t), alignment) : 0;
        }
    }
    // The largest inputs are for embeddings, which are never given, and calloc's pages cost nothing until they are used.
    capture.memory.reset(calloc(size + alignment, 1));
    if (!capture.memory) {
        throw std::runtime_error("there is no memory for the graph's inputs");
    }
    const uintptr_t start = GGML_PAD(reinterpret_cast<uintptr_t>(capture.memory.get()), alignment);
    capture.buffer.reset(ggml_backend_cpu_buffer_from_ptr(reinterpret_cast<void *>(start), size));
    ggml_tallocr allocator = ggml_tallocr_new(capture.buffer.get());
    for (ggml_tensor * input : capture.inputs) {
        if (wanted.count(input)) {
            ggml_tallocr_alloc(&allocator, input);
        }
    }
}

} // namespace

void llama_engram_access::capture(llama_context & ctx, const llama_batch & batch, llama_engram_capture & out) {
    if (!ctx.memory) {
        throw std::runtime_error("this model is no decoder");
    }
    ctx.memory->clear(false);

    llama_batch_compat compat(&ctx, batch);
    if (!ctx.balloc->init(*compat.batch_ext, ctx.model.vocab, false)) {
        throw std::runtime_error("the batch is invalid");
    }
    auto mctx = ctx.memory->init_batch(*ctx.balloc, ctx.cparams.n_ubatch, false);
    if (!mctx || mctx->get_status() != LLAMA_MEMORY_STATUS_SUCCESS || !mctx->apply()) {
        throw std::runtime_error("the batch does not fit the context");
    }

    // A split would cut the gradient, and another order would give the caller's arrays to the wrong tokens.
    const llama_ubatch & ubatch = mctx->get_ubatch();
    bool whole = ubatch.n_tokens == (uint32_t) batch.n_tokens;
    for (uint32_t i = 0; whole && i < ubatch.n_tokens; ++i) {
        whole = ubatch.pos[i] == batch.pos[i] && std::count(ubatch.seq_id[i], ubatch.seq_id[i] + ubatch.n_seq_id[i], batch.seq_id[i][0]);
    }
    if (!whole) {
        throw std::runtime_error("the batch was split or reordered");
    }

    out.result = std::make_unique<llm_graph_result>(ctx.graph_max_nodes());
    llm_graph_params params = ctx.graph_params(out.result.get(), ubatch, mctx.get(), LLM_GRAPH_TYPE_DEFAULT);
    params.n_outputs = ctx.balloc->get_n_outputs();
    params.cparams.engram             = out.set;
    params.cparams.flash_attn         = false;
    params.cparams.fused_kv_rows      = false;
    params.cparams.fused_dsv4_hc_pre  = false;
    params.cparams.fused_dsv4_hc_comb = false;
    params.cparams.fused_dsv4_hc_post = false;
    params.cparams.fused_top_k_mask   = true; // as one op, sparse attention's selection is plainly a constant
    // The context's own callback would also assign these tensors to its scheduler's back ends.
    params.cb = [](const llama_ubatch &, ggml_tensor * tensor, const char * name, int il) {
        il >= 0 ? ggml_format_name(tensor, "%s-%d", name, il) : ggml_set_name(tensor, name);
    };

    if (!ctx.model.build_graph(params) || !out.result->get_logits()) {
        throw std::runtime_error("this model gives no logits");
    }
    out.set->require_reached(ctx.model);
    allocate_inputs(out);
    out.result->set_inputs(&ubatch);
    ctx.memory->clear(false);
}

ggml_backend_sched_t llama_engram_access::new_scheduler(llama_context & ctx, size_t n_nodes) {
    for (const auto & [backend, set_n_threads] : ctx.set_n_threads_fns) {
        set_n_threads(backend, ctx.cparams.n_threads_batch);
    }
    return ggml_backend_sched_new(ctx.backend_ptrs.data(), ctx.backend_buft.data(), ctx.backend_ptrs.size(), n_nodes,
            /*parallel =*/ false, ctx.cparams.op_offload);
}

llama_engram_capture * llama_engram_capture_init(llama_context * ctx, llama_batch batch, const char ** sites, size_t n_sites) {
    try {
        auto capture = std::make_unique<llama_engram_capture>();
        for (size_t i = 0; i < n_sites; ++i) {
            capture->set->sites.insert(engram_site_from_name(ctx->get_model(), sites[i]));
        }
        llama_engram_access::capture(*ctx, batch, *capture);
        return capture.release();
    } catch (const std::exception & error) {
        LLAMA_LOG_ERROR("cannot capture the model's graph: %s\n", error.what());
        return nullptr;
    }
}

void llama_engram_capture_free(llama_engram_capture * capture) {
    delete capture;
}

ggml_cgraph * llama_engram_capture_graph(const llama_engram_capture * capture) {
    return capture->result->get_gf();
}

ggml_tensor * llama_engram_capture_logits(const llama_engram_capture * capture) {
    return capture->result->get_logits();
}

ggml_tensor * llama_engram_capture_input(const llama_engram_capture * capture, size_t i) {
    return i < capture->inputs.size() ? capture->inputs[i] : nullptr;
}

uint64_t llama_engram_capture_topology(const llama_engram_capture * capture) {
    engram_hash hash;
    ggml_context * graph_ctx = capture->result->get_ctx();
    for (ggml_tensor * t = ggml_get_first_tensor(graph_ctx); t; t = ggml_get_next_tensor(graph_ctx, t)) {
        hash.number(t->op);
        hash.number(t->type);
        hash.number(t->flags);
        hash.number(t->view_offs);
        hash.bytes(t->ne, sizeof(t->ne));
        hash.bytes(t->nb, sizeof(t->nb));
        hash.bytes(t->op_params, sizeof(t->op_params));
    }
    return hash.value;
}

ggml_backend_sched_t llama_engram_new_scheduler(llama_context * ctx, size_t n_nodes) {
    return llama_engram_access::new_scheduler(*ctx, n_nodes);
}
