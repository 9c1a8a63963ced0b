// Keeps a server's overlays while it sleeps, since their files may be unusable by the time that it wakes.
#pragma once

#include "llama-engram-open.h"
#include "server-engram.h"

#include <cstring>
#include <utility>

class server_engram_sleep {
public:
    // Takes the overlays away, so that loading the model again does not read them.
    void begin(const llama_model * model, server_engram_overlays & overlays) {
        llama_engram_get_fingerprint(model, &fingerprint);
        kept = std::exchange(overlays, {});
    }

    // Gives them back. If the model's file has become another model's, they have to be checked against that one.
    bool end(llama_context * ctx, server_engram_overlays & overlays) {
        overlays = std::exchange(kept, {});
        llama_engram_fingerprint now;
        llama_engram_get_fingerprint(llama_get_model(ctx), &now);
        if (memcmp(&now, &fingerprint, sizeof(now)) != 0) {
            return common_engram_load(ctx, overlays);
        }
        for (const common_engram_overlay & overlay : overlays) {
            llama_adapter_engram_move(overlay.adapter.get(), llama_get_model(ctx));
        }
        return common_engram_apply(ctx, -1, overlays);
    }

private:
    llama_engram_fingerprint fingerprint = {};
    server_engram_overlays   kept;
};
