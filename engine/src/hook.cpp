// Applies overlays while the model runs: one graph input for each site, filled for each micro-batch.

#include "engram-internal.h"

#include "llama-batch.h"
#include "llama-graph.h"
#include "llama-kv-cache.h"
#include "llama-model.h"

#include <algorithm>

namespace {

class llm_graph_input_engram : public llm_graph_input_i {
public:
    explicit llm_graph_input_engram(std::shared_ptr<const llama_engram_set> set) : set(std::move(set)) {}

    bool can_reuse(const llm_graph_params & params) override {
        return params.cparams.engram == set && deltas.begin()->second->ne[1] == params.ubatch.n_tokens;
    }

    void set_input(const llama_ubatch * ubatch) override {
        const std::vector<hit> hits = find_hits(*ubatch);
        for (const auto & [site, tensor] : deltas) {
            if (!tensor->buffer) {
                continue; // no output of this graph depends on the site
            }
            // Adding -0 leaves every float's bits as they are, which +0 does not.
            values.assign(ggml_nelements(tensor), -0.0f);
            for (const hit & h : hits) {
                if (h.site == site) {
                    h.deltas->add_row(h.row, h.scale, values.data() + h.place*h.deltas->width);
                }
            }
            ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
        }
    }

    std::map<int, ggml_tensor *> deltas; // by site, F32 [width, n_tokens]
    std::vector<ggml_tensor *>   rows;   // for each reader of the table, I32 [n_heads*n_tokens], filled by an earlier input

private:
    // A row of `deltas` goes to a `place` in the site's input, counted in rows of that width.
    struct hit {
        int                   site;
        const engram_matrix * deltas;
        int32_t               row;
        int64_t               place;
        float                 scale;
    };

    std::vector<hit> find_hits(const llama_ubatch & ubatch) {
        std::vector<hit> hits;
        std::vector<const engram_choice *> choices(ubatch.n_tokens);
        uint32_t longest = 0;
        for (uint32_t i = 0; i < ubatch.n_tokens; ++i) {
            const engram_choice * found = set->choice_of(ubatch.seq_id[i][0]);
            const bool is_embedding = !ubatch.token || (ubatch.is_mixed() && ubatch.type[i]); // such as part of an image
            if (found && !is_embedding) {
                choices[i] = found;
                for (const auto & [overlay, scale] : *found) {
                    longest = std::max(longest, overlay->key_length);
                }
            }
        }
        if (longest > 0) {
            set->history->get_prev_tokens(ubatch, longest - 1, before);
        }
        read_gathered(ubatch.n_tokens);
        for (uint32_t i = 0; i < ubatch.n_tokens; ++i) {
            for (size_t k = 0; choices[i] && k < choices[i]->size(); ++k) {
                const auto & [overlay, scale] = (*choices[i])[k];
                match_keys(*overlay, scale, ubatch.token[i], i, (i + 1)*size_t(longest - 1), hits);
                match_rows(*overlay, scale, i, gathered.size()/ubatch.n_tokens, hits);
            }
        }
        return hits;
    }

    // The tokens before the i-th end at before[end].
    void match_keys(const engram_overlay & overlay, float scale, llama_token token, int64_t i, size_t end, std::vector<hit> & hits) const {
        int32_t node = 0;
        for (uint32_t back = 0; back < overlay.key_length; ++back) {
            node = overlay.key_edges.find(engram_overlay::edge(node, back == 0 ? token : before[end - back]));
            if (node < 0) {
                return;
            }
            if (overlay.key_slots[node] >= 0) {
                for (const auto & [site, matrix] : overlay.key_deltas) {
                    hits.push_back({ site, &matrix, overlay.key_slots[node], i, scale });
                }
            }
        }
    }

    void match_rows(const engram_overlay & overlay, float scale, int64_t i, int64_t n_heads, std::vector<hit> & hits) const {
        for (int64_t place = i*n_heads; !overlay.rows.empty() && place < (i + 1)*n_heads; ++place) {
            if (const int32_t found = overlay.rows.find(gathered[place]); found >= 0) {
                hits.push_back({ ENGRAM_SITE_TABLE, &overlay.row_deltas, found, place, scale });
            }
        }
    }

    // The model's own addresses are read back, so that its hash exists only once in the engine.
    void read_gathered(int64_t n_tokens) {
        gathered.clear();
        for (size_t reader = 0; reader < rows.size(); ++reader) {
            const int64_t n_heads = ggml_nelements(rows[reader])/n_tokens;
            std::vector<int32_t> own(n_heads*n_tokens);
            ggml_backend_tensor_get(rows[reader], own.data(), 0, ggml_nbytes(rows[reader]));
            gathered.resize(own.size()*rows.size());
            for (int64_t i = 0; i < n_tokens; ++i) {
                std::copy_n(&own[i*n_heads], n_heads, &gathered[(i*rows.size() + reader)*n_heads]);
            }
        }
    }

    const std::shared_ptr<const llama_engram_set> set;
    std::vector<llama_token> before;
    std::vector<int32_t>     gathered; // [tokens, readers, heads]
    std::vector<float>       values;
};

llm_graph_input_engram * graph_input(const llm_graph_context & graph) {
    for (const auto & input : graph.res->inputs) {
        if (auto * found = dynamic_cast<llm_graph_input_engram *>(input.get())) {
            return found;
        }
    }
    auto input = std::make_unique<llm_graph_input_engram>(graph.cparams.engram);
    return static_cast<llm_graph_input_engram *>(graph.res->add_input(std::move(input)));
}

} // namespace

ggml_tensor * llama_engram_apply(
        const llm_graph_context & graph, ggml_tensor * cur, int site, const std::vector<ggml_tensor *> & rows) {
    const auto & set = graph.cparams.engram;
    if (!set || !set->sites.count(site)) {
        return cur;
    }
    const int64_t width = engram_site_width(graph.model, site);
    if (cur->ne[0] < width && cur->ne[0]*cur->ne[1] == width && cur->ne[2] == graph.n_tokens) { // hyper-connections
        ggml_tensor * whole = ggml_is_contiguous(cur) ? cur : ggml_cont(graph.ctx0, cur);
        ggml_tensor * flat  = llama_engram_apply(graph, ggml_reshape_2d(graph.ctx0, whole, width, graph.n_tokens), site);
        return ggml_reshape_3d(graph.ctx0, flat, cur->ne[0], cur->ne[1], cur->ne[2]);
    }
    if (cur->ne[0] != width || cur->ne[1] != graph.n_tokens || !ggml_is_matrix(cur)) {
        return cur; // not one vector a token, so the site counts as not reached and the overlay is refused
    }
    set->reached.insert(site);

    llm_graph_input_engram * input = graph_input(graph);
    ggml_tensor *& deltas = input->deltas[site];
    if (!deltas) {
        deltas = ggml_new_tensor_2d(graph.ctx0, GGML_TYPE_F32, width, graph.n_tokens);
        ggml_set_input(deltas);
        ggml_format_name(deltas, "engram.%s", engram_site_name(site).c_str());
    }
    if (site == ENGRAM_SITE_TABLE) {
        input->rows = rows;
        for (ggml_tensor * numbers : rows) {
            ggml_set_name(numbers, "engram_row_numbers");
        }
    }
    return ggml_add(graph.ctx0, cur, deltas);
}

void llama_engram_apply_table(
        const llm_graph_context & graph, std::vector<ggml_tensor *> & gathered, const std::vector<ggml_tensor *> & rows) {
    const auto & set = graph.cparams.engram;
    if (!set || !set->sites.count(ENGRAM_SITE_TABLE) || gathered.empty()) {
        return;
    }
    ggml_tensor * all = gathered[0];
    for (size_t reader = 1; reader < gathered.size(); ++reader) {
        all = ggml_concat(graph.ctx0, all, gathered[reader], 0);
    }
    all = llama_engram_apply(graph, all, ENGRAM_SITE_TABLE, rows);
    for (size_t reader = 0; reader < gathered.size(); ++reader) {
        ggml_tensor *& own = gathered[reader];
        own = ggml_cont(graph.ctx0, ggml_view_2d(graph.ctx0, all, own->ne[0], own->ne[1], all->nb[1], reader*own->nb[1]));
    }
}
