// --engram-overlay, for the tools that llama.cpp's common library sets up.
#pragma once

#include "llama-engram.h"

#include <string>
#include <vector>

// False if a file cannot be used; libllama has then logged why.
inline bool common_apply_engram_overlays(llama_context * ctx, const std::vector<std::string> & paths) {
    std::vector<llama_adapter_engram *> adapters;
    for (const std::string & path : paths) {
        if (llama_adapter_engram * adapter = llama_adapter_engram_init(llama_get_model(ctx), path.c_str())) {
            adapters.push_back(adapter);
        }
    }
    const bool applied = adapters.size() == paths.size() &&
        llama_set_adapters_engram(ctx, adapters.data(), adapters.size(), nullptr) == 0;
    for (llama_adapter_engram * adapter : adapters) {
        llama_adapter_engram_free(adapter);
    }
    return applied;
}
