// Other ways to open a model and a context than llama.h has.
#pragma once

#include "llama-engram.h"

// While one of these is set, libllama leaves a model's pages unread, or gives a new context no buffers.
extern thread_local bool llama_engram_on_demand, llama_engram_without_buffers;

extern "C" {

// As llama_model_load_from_file, but a mapped weight is read only when it is first used.
LLAMA_API llama_model * llama_engram_model_on_demand(const char * path, llama_model_params params);

// A context for llama_engram_capture_init, which cannot decode. Its caches and recurrent states take no memory.
LLAMA_API llama_context * llama_engram_capture_context(llama_model * model, llama_context_params params);

// Gives an overlay to a model that has the fingerprint of the one that it was loaded for. No context may be using it.
LLAMA_API void llama_adapter_engram_move(llama_adapter_engram * adapter, const llama_model * model);

}
