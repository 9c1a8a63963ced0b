// What the overlay's source files and the hooks in libllama share.
#pragma once

#include "engram-hash.h"
#include "engram-index.h"
#include "llama-engram.h"

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

struct engram_notes;
struct llm_graph_context;
class  llama_kv_cache;

// A site is a layer's number, or this: the rows gathered from the model's own table.
constexpr int ENGRAM_SITE_TABLE = -1;

std::string engram_site_name(int site);
int         engram_site_from_name(const llama_model & model, const std::string & name); // throws if it is no site
int64_t     engram_site_width(const llama_model & model, int site);

// The layers that gather from the table, each with heads of its own.
uint32_t engram_table_readers(const llama_model & model);

// A matrix as it lies in the file: F16 or F32 deltas, or I32 addresses.
struct engram_matrix {
    ggml_type type  = GGML_TYPE_F32;
    int64_t   width = 0;
    int64_t   count = 0;
    std::unique_ptr<uint8_t[]> data;

    const int32_t * integers() const { return reinterpret_cast<const int32_t *>(data.get()); }
    void add_row(int64_t row, float scale, float * dst) const;
};

struct engram_overlay {
    const llama_model * model = nullptr;
    std::string path;

    // The keys form a trie that is read from the newest token backwards. Node 0 is its root.
    engram_index                 key_edges;
    std::vector<int32_t>         key_slots = { -1 }; // by node; -1 where no key ends
    uint32_t                     key_length = 0;
    std::map<int, engram_matrix> key_deltas;         // by site, a row for each slot

    engram_index  rows; // row of the table -> row of row_deltas
    engram_matrix row_deltas;

    std::shared_ptr<const engram_notes> notes; // null if it has none

    static uint64_t edge(int32_t node, llama_token token) { return uint64_t(node) << 32 | uint32_t(token); }
};

struct llama_adapter_engram {
    std::shared_ptr<const engram_overlay> overlay;
    bool notes_are_read = false;
};

// Overlays, each with its scale.
using engram_choice = std::vector<std::pair<std::shared_ptr<const engram_overlay>, float>>;

// The overlays of one context. Graphs depend on its sites alone, so the choices may change in place.
struct llama_engram_set {
    std::map<llama_seq_id, engram_choice> choices; // that of -1 is for the sequences without their own
    std::set<int>          sites;   // where keys or rows add deltas
    std::set<int>          reached; // the sites that some graph has asked for
    const llama_kv_cache * history = nullptr;

    bool empty() const { return sites.empty(); }

    // The overlays of a sequence, or null.
    const engram_choice * choice_of(llama_seq_id seq_id) const;

    void require_reached(const llama_model & model) const;
};

// The hook: `cur` plus the overlays' deltas for `site`. At the table, `rows` are the inputs that hold the gathered
// rows' numbers. Without an overlay on that site it returns `cur`, and the graph stays as upstream builds it.
ggml_tensor * llama_engram_apply(
        const llm_graph_context & graph, ggml_tensor * cur, int site, const std::vector<ggml_tensor *> & rows = {});

// The hook for a table that several layers gather from. What they gathered, side by side, is one site.
void llama_engram_apply_table(
        const llm_graph_context & graph, std::vector<ggml_tensor *> & gathered, const std::vector<ggml_tensor *> & rows);

// A friend of llama_context.
struct llama_engram_access {
    static void set(llama_context & ctx, std::shared_ptr<llama_engram_set> set);
    static void capture(llama_context & ctx, const llama_batch & batch, llama_engram_capture & out);
    static ggml_backend_sched_t new_scheduler(llama_context & ctx, size_t n_nodes);
};
