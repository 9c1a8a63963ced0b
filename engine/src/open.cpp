#include "llama-engram-open.h"

#include "engram-internal.h"

thread_local bool llama_engram_on_demand = false, llama_engram_without_buffers = false;

llama_model * llama_engram_model_on_demand(const char * path, llama_model_params params) {
    llama_engram_on_demand = true;
    llama_model * model = llama_model_load_from_file(path, params);
    llama_engram_on_demand = false;
    return model;
}

llama_context * llama_engram_capture_context(llama_model * model, llama_context_params params) {
    llama_engram_without_buffers = true;
    llama_context * ctx = llama_init_from_model(model, params);
    llama_engram_without_buffers = false;
    return ctx;
}

void llama_adapter_engram_move(llama_adapter_engram * adapter, const llama_model * model) {
    const_cast<engram_overlay &>(*adapter->overlay).model = model;
}
