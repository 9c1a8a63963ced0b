// Engram overlays for libllama. The calls follow those for LoRA adapters. No exception leaves them: a failure is
// logged at error level and reported by the return value.
#pragma once

#include "llama.h"

#ifdef __cplusplus
extern "C" {
#endif

struct llama_adapter_engram;

// Loads an overlay and checks it against the model. NULL if it is damaged or was written for another model.
LLAMA_API struct llama_adapter_engram * llama_adapter_engram_init(const struct llama_model * model, const char * path);

// A context that uses the overlay keeps its data alive, so this may be called at any time.
LLAMA_API void llama_adapter_engram_free(struct llama_adapter_engram * adapter);

// An overlay with notes is refused by the calls below until the program has made this one, by which it takes on the
// work of putting them into its prompts. llama-engram-notes.h has the calls for that.
LLAMA_API void llama_adapter_engram_accept_notes(struct llama_adapter_engram * adapter);

// False for an overlay of notes alone, which leaves what the model computes from a prompt as it is.
LLAMA_API bool llama_adapter_engram_has_deltas(const struct llama_adapter_engram * adapter);

// Replaces the overlays of all the context's sequences; n_adapters 0 removes them. `scales` may be NULL, for 1 throughout.
// What the context has already cached was computed with the old ones: clear its memory too.
// Returns 0, or -1 with the old overlays still in place.
LLAMA_API int32_t llama_set_adapters_engram(
        struct llama_context * ctx, struct llama_adapter_engram ** adapters, size_t n_adapters, const float * scales);

// The same for one sequence, whose tokens then get these overlays and no others, even in a batch that it shares.
// For seq_id -1 it sets the overlays of the sequences that have none of their own, and leaves the rest as they are.
// An overlay with scale 0 does nothing, but is checked like any other.
LLAMA_API int32_t llama_set_adapters_engram_seq(
        struct llama_context * ctx, llama_seq_id seq_id,
        struct llama_adapter_engram ** adapters, size_t n_adapters, const float * scales);

//
// What engraft's Python package needs to write overlays. It changes with that package.
//

#define LLAMA_ENGRAM_SAMPLE 256

struct llama_engram_fingerprint {
    uint64_t shape;
    uint64_t tokenizer;
    uint64_t addressing;
    uint64_t norms;
    float    sample[LLAMA_ENGRAM_SAMPLE];
};

LLAMA_API void llama_engram_get_fingerprint(const struct llama_model * model, struct llama_engram_fingerprint * out);

struct llama_engram_capture;

// Builds the graph for one micro-batch on an empty memory, with unfused ops, and runs nothing. Each of the `sites`
// gets an input named "engram.<site>". Every input lies in host memory, filled in. NULL on failure.
LLAMA_API struct llama_engram_capture * llama_engram_capture_init(
        struct llama_context * ctx, struct llama_batch batch, const char ** sites, size_t n_sites);
LLAMA_API void llama_engram_capture_free(struct llama_engram_capture * capture);

LLAMA_API struct ggml_cgraph * llama_engram_capture_graph (const struct llama_engram_capture * capture);
LLAMA_API struct ggml_tensor * llama_engram_capture_logits(const struct llama_engram_capture * capture);

// The inputs in a fixed order, then NULL.
LLAMA_API struct ggml_tensor * llama_engram_capture_input(const struct llama_engram_capture * capture, size_t i);

// Equal for two captures that differ in nothing but the contents of their inputs.
LLAMA_API uint64_t llama_engram_capture_topology(const struct llama_engram_capture * capture);

// A new scheduler over the context's back ends, which the caller frees before the context.
LLAMA_API ggml_backend_sched_t llama_engram_new_scheduler(struct llama_context * ctx, size_t n_nodes);

#ifdef __cplusplus
}
#endif
