// llama-server's overlays: the choice that a request makes, reloading, and the /engram-overlays route.
//
// Each slot's sequence has overlays of its own, so requests that choose differently still run side by side. Cached
// prompts carry the identity of their overlays, and one with another identity matches nothing.
// A fault of the request's is a std::invalid_argument.
#pragma once

#include "common-engram.h"
#include "json.h"
#include "log.h"

#include <map>
#include <optional>

// Scales by id; an overlay that is not listed is off. With no value, the server's default holds.
using server_engram_choice   = std::optional<std::map<int64_t, float>>;
using server_engram_overlays = std::vector<common_engram_overlay>;

inline server_engram_choice server_engram_parse(const common_json & list) {
    const std::invalid_argument malformed("give a list such as [{\"id\": 0, \"scale\": 1.0}], with each id once and no other key");
    if (!list.is_array()) {
        throw malformed;
    }
    std::map<int64_t, float> scales;
    for (size_t i = 0; i < list.size(); ++i) {
        const common_json & item = list.at(i);
        if (!item.is_object() || !item.contains("id") || !item.at("id").is_number_integer()) {
            throw malformed;
        }
        // "path" and "error" are let through, so that a listing can be edited and sent back. They are never read.
        const size_t known = 1 + item.contains("scale") + item.contains("path") + item.contains("error");
        if (item.size() != known || (item.contains("scale") && !item.at("scale").is_number())) {
            throw malformed;
        }
        const float scale = item.value("scale", 1.0f);
        if (!std::isfinite(scale) || !scales.emplace(item.at("id").get<int64_t>(), scale).second) {
            throw malformed;
        }
    }
    return scales;
}

inline server_engram_overlays server_engram_choose(server_engram_overlays overlays, const server_engram_choice & choice) {
    if (choice) {
        for (common_engram_overlay & overlay : overlays) {
            overlay.scale = 0.0f;
        }
        for (const auto & [id, scale] : *choice) {
            if (id < 0 || id >= (int64_t) overlays.size()) {
                throw std::invalid_argument("there is no overlay " + std::to_string(id) + "; GET /engram-overlays lists them");
            }
            overlays[id].scale = scale;
        }
    }
    return overlays;
}

// 0 where no overlay with deltas is on. It lasts from one run of the server to the next, since saved slots hold it.
inline uint64_t server_engram_identity(const server_engram_overlays & overlays, const server_engram_choice & choice) {
    engram_hash hash;
    for (const common_engram_overlay & overlay : server_engram_choose(overlays, choice)) {
        if (overlay.scale != 0.0f && llama_adapter_engram_has_deltas(overlay.adapter.get())) {
            hash.number(overlay.loaded);
            hash.bytes(&overlay.scale, sizeof(overlay.scale));
        }
    }
    return hash.value == engram_hash().value ? 0 : hash.value;
}

// Returns the choice's identity. The overlays have all been applied once, so this cannot fail.
inline uint64_t server_engram_apply(
        llama_context * ctx, llama_seq_id seq_id, const server_engram_overlays & overlays, const server_engram_choice & choice) {
    GGML_ASSERT(common_engram_apply(ctx, seq_id, server_engram_choose(overlays, choice)));
    return server_engram_identity(overlays, choice);
}

// Takes up the files that have changed. Requests that are under way keep the version that they began with.
inline void server_engram_reload(llama_context * ctx, server_engram_overlays & overlays) {
    for (size_t i = 0; i < overlays.size(); ++i) {
        if (overlays[i].stamp() == overlays[i].tried) {
            continue;
        }
        server_engram_overlays next = overlays;
        if (next[i].load(llama_get_model(ctx)) && common_engram_apply(ctx, -1, next)) {
            overlays[i] = next[i];
            LOG_INF("engram overlay '%s' has changed, and was reloaded\n", overlays[i].path.c_str());
        } else {
            overlays[i].tried = next[i].tried;
            LOG_WRN("engram overlay '%s' keeps serving its previous version\n", overlays[i].path.c_str());
        }
    }
}

// Sets the default if there is a new one, and lists the overlays.
inline common_json server_engram_route(llama_context * ctx, server_engram_overlays & overlays, const server_engram_choice & new_default) {
    overlays = server_engram_choose(overlays, new_default);
    server_engram_apply(ctx, -1, overlays, std::nullopt);
    server_engram_reload(ctx, overlays);

    common_json list = common_json::array();
    for (size_t i = 0; i < overlays.size(); ++i) {
        common_json item = { { "id", i }, { "path", overlays[i].path }, { "scale", overlays[i].scale } };
        if (overlays[i].tried != overlays[i].loaded) {
            item["error"] = "the file has changed and cannot be used, so its previous version is serving; the log says why";
        }
        list.push_back(item);
    }
    return list;
}
