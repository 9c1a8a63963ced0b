// Reads an overlay's gated entries and checks every part of them. docs/format.md is the specification.

#include "gated.h"
#include "overlay-file.h"

#include "llama-model.h"

namespace engram {

namespace {

const std::string GATE_KEYS = "gate_keys.";

constexpr int64_t MAX_READ_SITES = 4;
constexpr int64_t ENTRY_WIDTH    = 4 + 2*ENGRAM_TERMS;

std::vector<float> floats(const engram_matrix & matrix) {
    std::vector<float> values(matrix.count*matrix.width);
    for (int64_t row = 0; row < matrix.count; ++row) {
        matrix.add_row(row, 1.0f, &values[row*matrix.width]);
    }
    return values;
}

engram_matrix table(overlay_file & file, const std::string & name, int64_t width) {
    engram_matrix matrix = file.addresses(name);
    require(matrix.width == width, "'" + name + "' has the wrong width");
    return matrix;
}

void read_openers(overlay_file & file, engram_gated & gated, llama_token n_vocab) {
    const engram_matrix rows = table(file, "openers", 2 + MAX_KEY_LENGTH);
    gated.edges = engram_index(rows.count*MAX_KEY_LENGTH);
    for (const int32_t * row = rows.integers(); row < rows.integers() + rows.count*rows.width; row += rows.width) {
        require(row[0] >= 0 && row[1] >= 0 && row[1] < (int32_t) engram_kind::count, "an opener is malformed");
        const int32_t * first = std::find_if(row + 2, row + rows.width - 1, [](int32_t token) { return token != -1; });
        int32_t node = 0;
        for (const int32_t * token = row + rows.width - 1; token >= first; --token) {
            require(*token >= 0 && *token < n_vocab, "an opener holds a token that the model lacks");
            node = gated.edges.add(engram_overlay::edge(node, *token), gated.openers.size());
            gated.openers.resize(std::max(gated.openers.size(), size_t(node) + 1));
        }
        gated.openers[node].push_back({ row[0], engram_kind(row[1]), int32_t(row + rows.width - first) });
    }
}

void read_gates(overlay_file & file, engram_gated & gated, const llama_model & model) {
    gated.biases = floats(file.deltas("gate_biases", 1));
    for (const std::string & name : file.tensor_names()) {
        if (name.rfind(GATE_KEYS, 0) == 0) {
            const int site = engram_site_from_name(model, name.substr(GATE_KEYS.size()));
            const engram_matrix keys = file.deltas(name, engram_site_width(model, site));
            require(site >= 0 && keys.count == (int64_t) gated.biases.size(), "its gates do not match their keys");
            gated.keys[site] = floats(keys);
        }
    }
    require(!gated.keys.empty() && gated.keys.size() <= MAX_READ_SITES, "its gates read too few or too many sites");

    const engram_matrix cues = table(file, "cues", 2);
    gated.cue_weights = floats(file.deltas("cue_weights", 1));
    require(cues.count == (int64_t) gated.cue_weights.size(), "its cues do not match their weights");
    gated.cues = engram_index(cues.count);
    for (int32_t i = 0; i < cues.count; ++i) {
        const int32_t gate = cues.integers()[2*i], token = cues.integers()[2*i + 1];
        require(gate >= 0 && gate < (int64_t) gated.biases.size() && token >= 0, "a cue is malformed");
        require(gated.cues.add(engram_overlay::edge(gate, token), i) == i, "a cue stands twice");
    }
}

void read_values(overlay_file & file, engram_gated & gated, const llama_model & model) {
    const engram_matrix tokens = table(file, "value_tokens", 1);
    gated.values = file.deltas("values", engram_site_width(model, 0));
    require(tokens.count == gated.values.count, "its values do not match their tokens");
    gated.value_rows = engram_index(tokens.count);
    for (int32_t i = 0; i < tokens.count; ++i) {
        const llama_token token = tokens.integers()[i];
        require(token >= 0 && token < (llama_token) model.vocab.n_tokens(), "a value is for a token that the model lacks");
        require(gated.value_rows.add(token, i) == i, "a value stands twice");
    }
}

void read_entries(overlay_file & file, engram_gated & gated) {
    const engram_matrix rows   = table(file, "entries", ENTRY_WIDTH);
    const engram_matrix tokens = table(file, "entry_tokens", 1);
    const std::vector<float> numbers = floats(file.deltas("entry_floors", ENGRAM_TERMS + 1));
    require((int64_t) numbers.size() == rows.count*(ENGRAM_TERMS + 1), "its entries do not match their floors");

    const int32_t * next = tokens.integers(), * const end = next + tokens.count;
    require(std::all_of(next, end, [&](int32_t token) { return gated.value_rows.find(token) >= 0; }), "an entry lacks a value");
    for (int64_t i = 0; i < rows.count; ++i) {
        const int32_t * row = rows.integers() + i*ENTRY_WIDTH, length = row[ENTRY_WIDTH - 1];
        require(row[0] >= 0 && row[0] < (int32_t) engram_place::count && length > 0 && length <= end - next, "an entry is malformed");

        engram_entry entry = { engram_place(row[0]), row[1], row[2], {}, {}, {}, numbers[(i + 1)*(ENGRAM_TERMS + 1) - 1], { next, next + length } };
        next += length;
        for (int term = 0; term < ENGRAM_TERMS; ++term) {
            entry.needs[term]  = row[3 + term];
            entry.gates[term]  = row[3 + ENGRAM_TERMS + term];
            entry.floors[term] = numbers[i*(ENGRAM_TERMS + 1) + term];
            require(entry.gates[term] < (int64_t) gated.biases.size(), "an entry points outside the gates");
        }
        if (entry.place == engram_place::end) {
            gated.ending = entry.tokens;
        } else {
            require(entry.needs[0] >= 0, "an entry has no scope");
            gated.entries[entry.needs[0]].push_back(std::move(entry));
        }
    }
    require(next == end, "its entries do not match their tokens");
}

} // namespace

bool is_gated(const std::string & name) {
    static const std::set<std::string> names = {
        "openers", "gate_biases", "cues", "cue_weights", "entries", "entry_floors", "entry_tokens", "value_tokens", "values" };
    return names.count(name) || name.rfind(GATE_KEYS, 0) == 0;
}

std::shared_ptr<const engram_gated> read_gated(overlay_file & file, const llama_model & model) {
    auto gated = std::make_shared<engram_gated>();
    read_openers(file, *gated, model.vocab.n_tokens());
    read_gates(file, *gated, model);
    read_values(file, *gated, model);
    read_entries(file, *gated);
    return gated;
}

} // namespace engram
