// Runs gated entries: one op on the CPU, at the last site, which reads the streams and gives what is to be added.

#include "gated.h"

#include "llama-batch.h"
#include "llama-graph.h"
#include "llama-kv-cache.h"
#include "llama-model.h"

#include <algorithm>
#include <cmath>

engram_run engram_runs::find(uint64_t text) {
    const std::lock_guard<std::mutex> lock(mutex);
    auto & held  = newer.count(text) ? newer : older;
    auto   found = held.find(text);
    return found == held.end() ? engram_run() : found->second;
}

void engram_runs::set(uint64_t text, const engram_run & run) {
    constexpr size_t MOST = 1 << 15;
    const std::lock_guard<std::mutex> lock(mutex);
    older.erase(text);
    newer.erase(text);
    if (run.tokens) {
        newer.emplace(text, run);
    }
    if (newer.size() == MOST) {
        older.swap(newer);
        newer.clear();
    }
}

namespace {

constexpr int32_t HASHED    = 256;  // tokens by which a run knows its text
constexpr float   STALENESS = 2.0f; // off an entry's rank, for each subject that was named since its own
constexpr float   FULL_RANK = 24.0f, LEAST_LEAD = 0.2f;

float dot(const float * a, const float * b, int64_t size) {
    float sums[16] = {}, total = 0; // several, so that the loop vectorises
    int64_t i = 0;
    for (; i + 16 <= size; i += 16) {
        for (int lane = 0; lane < 16; ++lane) {
            sums[lane] += a[i + lane]*b[i + lane];
        }
    }
    for (; i < size; ++i) {
        total += a[i]*b[i];
    }
    for (const float sum : sums) {
        total += sum;
    }
    return total;
}

uint64_t text_hash(const std::vector<llama_token> & tokens, int32_t last) {
    uint64_t hash = 0;
    for (int32_t i = std::max(last + 1 - HASHED, 0); i <= last; ++i) {
        hash = (hash ^ uint32_t(tokens[i] + 1))*0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    return hash;
}

struct stream {
    int           site;
    const float * values;
};

// Chooses among one overlay's entries at one token.
class chooser {
public:
    chooser(const engram_gated & gated, engram_view view, const std::vector<stream> & streams, int64_t width) :
            gated(gated), view(std::move(view)), streams(streams), width(width) {}

    // Gives the run that starts here, if any, and its rank.
    engram_run choose(float & rank) {
        const engram_entry * first = best(view.place, -1, rank);
        if (!first) {
            return {};
        }
        std::vector<llama_token> tokens = first->tokens;
        float                    lead   = 1;
        if (view.place == engram_place::reply || view.place == engram_place::follow_up) {
            float unused;
            if (const auto * second = first->topic < 0 ? nullptr : best(engram_place::sequel, first->topic, unused)) {
                tokens.insert(tokens.end(), second->tokens.begin(), second->tokens.end());
            }
            tokens.insert(tokens.end(), gated.ending.begin(), gated.ending.end());
        } else { // in running text a doubtful entry only leans on the model, whose own sense of the place then decides
            lead = std::clamp(rank/FULL_RANK, LEAST_LEAD, 1.0f);
        }
        return { std::make_shared<const std::vector<llama_token>>(std::move(tokens)), 0, lead };
    }

private:
    bool is_open(int32_t scope) const {
        return std::count(view.subjects.begin(), view.subjects.end(), scope) || std::count(view.words.begin(), view.words.end(), scope);
    }

    float logit(int32_t gate) {
        const auto [known, is_new] = logits.emplace(gate, gated.biases[gate]);
        if (is_new) {
            for (const auto & [site, values] : streams) {
                if (const auto keys = gated.keys.find(site); keys != gated.keys.end()) {
                    known->second += dot(&keys->second[gate*width], values, width)/std::sqrt(dot(values, values, width));
                }
            }
            for (const llama_token token : view.cues) {
                const int32_t found = gated.cues.find(engram_overlay::edge(gate, token));
                known->second += found < 0 ? 0 : gated.cue_weights[found];
            }
        }
        return known->second;
    }

    // Minus infinity if the entry may not speak.
    float rank_of(const engram_entry & entry) {
        float rank = entry.bias;
        for (const int32_t scope : entry.needs) {
            if (scope >= 0 && !is_open(scope)) {
                return -INFINITY;
            }
        }
        for (int term = 0; term < ENGRAM_TERMS && entry.gates[term] >= 0; ++term) {
            if (!(logit(entry.gates[term]) > entry.floors[term])) {
                return -INFINITY;
            }
            rank += logit(entry.gates[term]) - entry.floors[term];
        }
        return is_open(entry.unless) ? -INFINITY : rank;
    }

    const engram_entry * best(engram_place place, int32_t spoken, float & highest) {
        const engram_entry * chosen = nullptr;
        highest = -INFINITY;
        const auto consider = [&](int32_t scope, engram_place wanted, float handicap) {
            if (const auto found = gated.entries.find(scope); found != gated.entries.end()) {
                for (const engram_entry & entry : found->second) {
                    const bool fits = entry.place == wanted && (spoken < 0 || entry.topic != spoken);
                    if (const float rank = fits ? rank_of(entry) - handicap : -INFINITY; rank > highest) {
                        chosen  = &entry;
                        highest = rank;
                    }
                }
            }
        };
        for (size_t i = 0; i < view.subjects.size(); ++i) {
            consider(view.subjects[i], place, STALENESS*i);
        }
        for (const int32_t scope : view.words) { // words are always of this turn
            consider(scope, place == engram_place::follow_up ? engram_place::reply : place, 0);
        }
        return chosen;
    }

    const engram_gated &        gated;
    const engram_view           view;
    const std::vector<stream> & streams;
    const int64_t               width;
    std::map<int32_t, float>    logits;
};

class llm_graph_input_gated : public llm_graph_input_i {
public:
    llm_graph_input_gated(std::shared_ptr<const llama_engram_set> set, const llama_vocab & vocab, uint32_t n_tokens) :
            set(std::move(set)), vocab(vocab), n_tokens(n_tokens) {}

    bool can_reuse(const llm_graph_params & params) override {
        return params.cparams.engram == set && params.ubatch.n_tokens == n_tokens;
    }

    void set_input(const llama_ubatch * ubatch) override {
        sequences.clear();
        std::map<llama_seq_id, std::vector<uint32_t>> cells;
        for (uint32_t i = 0; ubatch->token && i < ubatch->n_tokens; ++i) {
            if (!(ubatch->is_mixed() && ubatch->type[i])) { // an embedding, such as part of an image, reads nothing
                cells[ubatch->seq_id[i][0]].push_back(i);
            }
        }
        for (const auto & [seq_id, own] : cells) {
            const engram_choice * choice = set->choice_of(seq_id);
            if (choice && std::any_of(choice->begin(), choice->end(), [](auto & c) { return bool(c.first->gated); })) {
                sequences.push_back(read_sequence(*ubatch, own, *choice));
            }
        }
    }

    static void compute(ggml_tensor * result, int thread, int, void * self) {
        if (thread == 0) {
            // Adding -0 leaves every float's bits as they are, which +0 does not.
            std::fill_n(static_cast<float *>(result->data), ggml_nelements(result), -0.0f);
            for (const sequence & own : static_cast<llm_graph_input_gated *>(self)->sequences) {
                static_cast<llm_graph_input_gated *>(self)->run(own, result);
            }
        }
    }

    std::vector<int>           sites;   // ascending
    std::vector<ggml_tensor *> sources; // the stream at each

private:
    struct sequence {
        engram_choice                             choice;
        std::vector<llama_token>                  tokens;
        std::vector<std::pair<uint32_t, int32_t>> cells; // of the batch, each with its place in `tokens`
    };

    sequence read_sequence(const llama_ubatch & ubatch, const std::vector<uint32_t> & own, const engram_choice & choice) const {
        const auto [first, last] = std::minmax_element(own.begin(), own.end(),
                [&](uint32_t a, uint32_t b) { return ubatch.pos[a] < ubatch.pos[b]; });
        const llama_pos start = std::max(ubatch.pos[*first] - ENGRAM_REACH, 0);

        llama_ubatch newest = {};
        newest.n_tokens = 1;
        newest.token    = ubatch.token  + *last;
        newest.pos      = ubatch.pos    + *last;
        newest.seq_id   = ubatch.seq_id + *last;

        sequence result = { choice, {}, {} };
        set->history->get_prev_tokens(newest, *newest.pos - start, result.tokens);
        result.tokens.push_back(*newest.token);
        for (const uint32_t cell : own) {
            result.cells.emplace_back(cell, ubatch.pos[cell] - start);
        }
        return result;
    }

    // A run that is under way goes on. Otherwise the entry of the highest rank, in any overlay, starts one.
    void run(const sequence & own, ggml_tensor * result) const {
        const int64_t width = result->ne[0];
        std::vector<std::tuple<const engram_gated *, float, engram_text>> readers;
        for (const auto & [overlay, scale] : own.choice) {
            if (overlay->gated) {
                readers.emplace_back(overlay->gated.get(), scale, engram_text(*overlay->gated, vocab, own.tokens));
            }
        }
        for (const auto & [cell, at] : own.cells) {
            std::vector<stream> streams;
            for (size_t i = 0; i < sites.size(); ++i) {
                const ggml_tensor * source = result->src[i];
                streams.push_back({ sites[i], reinterpret_cast<const float *>(static_cast<char *>(source->data) + cell*source->nb[1]) });
            }
            const uint64_t before = text_hash(own.tokens, at - 1), now = text_hash(own.tokens, at);

            const engram_gated * speaker = nullptr;
            engram_run chosen;
            float highest = -INFINITY, factor = 0;
            for (const auto & [gated, scale, text] : readers) {
                engram_run run  = gated->runs.find(before);
                float      rank = INFINITY;
                if (!run.tokens || (*run.tokens)[run.next] != own.tokens[at] || ++run.next == run.tokens->size()) {
                    run = chooser(*gated, text.view(at), streams, width).choose(rank);
                }
                gated->runs.set(now, {});
                if (run.tokens && rank > highest) {
                    std::tie(speaker, chosen, highest, factor) = std::tie(gated, run, rank, scale);
                }
            }
            if (speaker) {
                speaker->runs.set(now, chosen);
                const float * last = streams.back().values;
                factor *= chosen.next == 0 ? chosen.lead : 1;
                speaker->values.add_row(speaker->value_rows.find((*chosen.tokens)[chosen.next]),
                        factor*std::sqrt(dot(last, last, width)/width), static_cast<float *>(result->data) + cell*width);
            }
        }
    }

    const std::shared_ptr<const llama_engram_set> set;
    const llama_vocab &                           vocab;
    const uint32_t                                n_tokens;
    std::vector<sequence>                         sequences;
};

} // namespace

ggml_tensor * llama_engram_apply_gated(const llm_graph_context & graph, ggml_tensor * cur, int site) {
    const auto & set = graph.cparams.engram;
    llm_graph_input_gated * input = nullptr;
    for (size_t i = 0; !input && i < graph.res->inputs.size(); ++i) {
        input = dynamic_cast<llm_graph_input_gated *>(graph.res->inputs[i].get());
    }
    if (!input) {
        input = static_cast<llm_graph_input_gated *>(
                graph.res->add_input(std::make_unique<llm_graph_input_gated>(set, graph.model.vocab, graph.n_tokens)));
    }
    input->sites.push_back(site);
    input->sources.push_back(cur);
    if (site != *set->gated.rbegin()) {
        return cur;
    }
    ggml_tensor * values = ggml_custom_4d(graph.ctx0, GGML_TYPE_F32, cur->ne[0], cur->ne[1], 1, 1,
            input->sources.data(), input->sources.size(), llm_graph_input_gated::compute, 1, input);
    ggml_set_name(values, "engram.gated");
    // An RPC server claims every op, but this one is an address in this process.
    ggml_backend_sched_set_tensor_backend(graph.sched, values, graph.backend_cpu);
    return ggml_add(graph.ctx0, cur, values);
}
