// --engram-overlay, for the tools that llama.cpp's common library sets up.
#pragma once

#include "engram-hash.h"
#include "llama-engram.h"

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

struct common_engram_overlay {
    std::string path;
    float       scale;
    bool        reads_notes = false; // whether this tool does

    std::shared_ptr<llama_adapter_engram> adapter;
    uint64_t loaded = 0; // the stamp of the file that `adapter` came from
    uint64_t tried  = 0; // the stamp of the last file that was read, whether or not it was good

    common_engram_overlay(std::string path, float scale) : path(std::move(path)), scale(scale) {}

    // From FNAME:SCALE. The name may hold colons.
    static common_engram_overlay parse_scaled(const std::string & text) {
        const size_t colon = text.rfind(':');
        char * end = nullptr;
        const float scale = colon < text.size() - 1 ? std::strtof(text.c_str() + colon + 1, &end) : NAN;
        if (!std::isfinite(scale) || *end) {
            throw std::invalid_argument("give a file and a number, as in facts.ovl:0.5");
        }
        return { text.substr(0, colon), scale };
    }

    // Changes whenever the file does.
    uint64_t stamp() const {
        const auto file = std::filesystem::u8path(path);
        std::error_code missing;
        engram_hash hash;
        hash.text(path);
        hash.number(std::filesystem::file_size(file, missing));
        hash.number(std::filesystem::last_write_time(file, missing).time_since_epoch().count());
        return hash.value;
    }

    // False if the file cannot be used; libllama has then logged why.
    bool load(const llama_model * model) {
        loaded = tried = stamp();
        adapter.reset(llama_adapter_engram_init(model, path.c_str()), llama_adapter_engram_free);
        if (adapter && reads_notes) {
            llama_adapter_engram_accept_notes(adapter.get());
        }
        return adapter != nullptr;
    }
};

// Gives loaded overlays to one sequence or, for seq_id -1, to all that have none of their own.
inline bool common_engram_apply(llama_context * ctx, llama_seq_id seq_id, const std::vector<common_engram_overlay> & overlays) {
    std::vector<llama_adapter_engram *> adapters;
    std::vector<float>                  scales;
    for (const common_engram_overlay & overlay : overlays) {
        adapters.push_back(overlay.adapter.get());
        scales.push_back(overlay.scale);
    }
    return llama_set_adapters_engram_seq(ctx, seq_id, adapters.data(), adapters.size(), scales.data()) == 0;
}

inline bool common_engram_load(llama_context * ctx, std::vector<common_engram_overlay> & overlays) {
    for (common_engram_overlay & overlay : overlays) {
        if (!overlay.load(llama_get_model(ctx))) {
            return false;
        }
    }
    return common_engram_apply(ctx, -1, overlays);
}
