// Reads an overlay file and checks every part of it. docs/format.md is the specification.

#include "notes.h"
#include "overlay-file.h"

#include "llama-model.h"
#include "unicode.h"

#include <cmath>

std::string engram_site_name(int site) {
    return site == ENGRAM_SITE_TABLE ? "table" : "layer." + std::to_string(site);
}

int engram_site_from_name(const llama_model & model, const std::string & name) {
    // The last layer is left out: its residual stream is cropped to the output rows.
    const int first = model.hparams.ple_n_heads > 0 ? ENGRAM_SITE_TABLE : 0;
    for (int site = first; site + 1 < (int) model.hparams.n_layer(); ++site) {
        if (engram_site_name(site) == name) {
            return site;
        }
    }
    throw std::runtime_error(format("this model has no site '%s'", name.c_str()));
}

uint32_t engram_table_readers(const llama_model & model) {
    return model.arch == LLM_ARCH_DEEPSEEK41 ? model.hparams.ple_n_modules : 1;
}

int64_t engram_site_width(const llama_model & model, int site) {
    const auto & hparams = model.hparams;
    if (site == ENGRAM_SITE_TABLE) {
        return engram_table_readers(model)*hparams.ple_n_heads*hparams.ple_head_dim;
    }
    return hparams.n_embd*(hparams.ple_n_heads > 0 ? hparams.dsv4_hc_mult : 1); // all of a token's streams, side by side
}

void engram_matrix::add_row(int64_t row, float scale, float * dst) const {
    if (type == GGML_TYPE_F32) {
        const float * src = reinterpret_cast<const float *>(data.get()) + row*width;
        for (int64_t i = 0; i < width; ++i) {
            dst[i] += scale*src[i];
        }
    } else {
        const ggml_fp16_t * src = reinterpret_cast<const ggml_fp16_t *>(data.get()) + row*width;
        for (int64_t i = 0; i < width; ++i) {
            dst[i] += scale*ggml_fp16_to_fp32(src[i]);
        }
    }
}

namespace {

using namespace engram;

constexpr double   MIN_SAMPLE_COSINE = 0.8; // two-bit quantisations reach about 0.95, unrelated weights about 0

const std::string KEY_DELTAS = "key_deltas.";

void check_model(const llama_engram_fingerprint & wanted, const llama_model & model, const char * path) {
    llama_engram_fingerprint found;
    llama_engram_get_fingerprint(&model, &found);

    double dot = 0, wanted_square = 0, found_square = 0;
    for (int i = 0; i < LLAMA_ENGRAM_SAMPLE; ++i) {
        dot           += double(wanted.sample[i])*found.sample[i];
        wanted_square += double(wanted.sample[i])*wanted.sample[i];
        found_square  += double(found.sample[i])*found.sample[i];
    }
    const bool alike = std::isfinite(dot) && dot >= MIN_SAMPLE_COSINE*std::sqrt(wanted_square*found_square);

    const char * difference =
        wanted.shape      != found.shape      ? "architecture or size" :
        wanted.tokenizer  != found.tokenizer  ? "tokenizer" :
        wanted.addressing != found.addressing ? "n-gram addressing" :
        wanted.norms      != found.norms || !alike ? "set of weights" : nullptr;
    if (difference) {
        throw std::runtime_error(format("it was written for another model, with a different %s; use the model that "
                "`engraft inspect` names for it, or write the facts again for this one", difference));
    }
    if (memcmp(wanted.sample, found.sample, sizeof(found.sample)) != 0) {
        LLAMA_LOG_WARN("engram overlay '%s' was written on another quantisation of this model\n", path);
    }
}

void read_keys(overlay_file & file, engram_overlay & overlay) {
    const engram_matrix keys  = file.addresses("keys");
    const engram_matrix slots = file.addresses("key_slots");
    require(keys.width <= MAX_KEY_LENGTH, "its keys are too long");
    require(slots.count == 1 && slots.width == keys.count, "'key_slots' does not match 'keys'");
    require(!overlay.key_deltas.empty(), "its keys have no deltas");
    const int64_t n_slots = overlay.key_deltas.begin()->second.count;
    for (const auto & [site, deltas] : overlay.key_deltas) {
        require(deltas.count == n_slots, "its sites have unequal numbers of deltas");
    }

    const llama_token n_vocab = overlay.model->vocab.n_tokens();
    overlay.key_length = keys.width;
    const int32_t * tokens = keys.integers();
    overlay.key_edges = engram_index(std::count_if(tokens, tokens + keys.count*keys.width, [](int32_t t) { return t >= 0; }));
    for (int64_t k = 0; k < keys.count; ++k) {
        const int32_t * key = tokens + k*keys.width;
        int64_t first = 0;
        while (first < keys.width - 1 && key[first] == -1) {
            ++first;
        }
        int32_t node = 0;
        for (int64_t j = keys.width - 1; j >= first; --j) {
            require(key[j] >= 0 && key[j] < n_vocab, "a key holds a token that the model lacks");
            node = overlay.key_edges.add(engram_overlay::edge(node, key[j]), overlay.key_slots.size());
            overlay.key_slots.resize(std::max(overlay.key_slots.size(), size_t(node) + 1), -1);
        }
        const int32_t slot = slots.integers()[k];
        require(slot >= 0 && slot < n_slots, "a key points outside the deltas");
        require(overlay.key_slots[node] < 0, "a key stands twice");
        overlay.key_slots[node] = slot;
    }
}

void read_rows(overlay_file & file, engram_overlay & overlay) {
    const llama_model & model = *overlay.model;
    engram_site_from_name(model, "table");
    const engram_matrix rows = file.addresses("rows");
    overlay.row_deltas = file.deltas("row_deltas", model.hparams.ple_head_dim);
    require(rows.count == 1 && rows.width == overlay.row_deltas.count, "'rows' does not match 'row_deltas'");

    int64_t n_rows = 0;
    for (uint32_t head = 0; head < engram_table_readers(model)*model.hparams.ple_n_heads; ++head) {
        n_rows = std::max(n_rows, int64_t(model.hparams.ple_head_offsets[head]) + model.hparams.ple_head_vocab_sizes[head]);
    }
    overlay.rows = engram_index(rows.width);
    for (int32_t i = 0; i < rows.width; ++i) {
        const int32_t row = rows.integers()[i];
        require(row >= 0 && row < n_rows, "a row lies outside the model's table");
        require(overlay.rows.add(row, i) == i, "a row stands twice");
    }
}

// An overlay keeps its lineage through later changes. One that has none is known by its rows' checksum.
void refuse_if_baked(const overlay_file & file, const engram_overlay & overlay) {
    std::vector<std::string> lineage = file.strings("engraft.lineage");
    if (const engram_matrix & deltas = overlay.row_deltas; lineage.empty()) {
        adler32 checksum;
        checksum.add(deltas.data.get(), ggml_row_size(deltas.type, deltas.width)*deltas.count);
        lineage.push_back(format("%08x", checksum.value()));
    }
    for (const std::string & member : lineage) {
        if (overlay.model->gguf_kv.count("engraft.baked." + member)) {
            throw std::runtime_error("the model already has this overlay baked into its table, and would apply it twice; "
                    "leave the overlay out, or use the original model");
        }
    }
}

bool is_text(const std::string & bytes) {
    std::string again;
    for (const uint32_t c : unicode_cpts_from_utf8(bytes)) {
        again += unicode_cpt_to_utf8(std::min<uint32_t>(c, 0x10ffff));
    }
    return !bytes.empty() && again == bytes;
}

std::shared_ptr<const engram_notes> read_notes(const overlay_file & file) {
    std::vector<std::string>       texts     = file.strings("engraft.notes.texts");
    const std::vector<std::string> keys      = file.strings("engraft.notes.keys");
    const std::vector<int32_t>     key_notes = file.integers("engraft.notes.key_notes");
    require(keys.size() == key_notes.size(), "'engraft.notes.key_notes' does not match 'engraft.notes.keys'");
    for (const int32_t note : key_notes) {
        require(note >= 0 && size_t(note) < texts.size(), "a key points outside the notes");
    }
    require(std::all_of(texts.begin(), texts.end(), is_text), "a note is empty or is no UTF-8");
    require(texts.empty() || file.version >= 3, "it has notes, which its format version has not");
    if (texts.empty()) {
        return nullptr;
    }
    auto notes = std::make_shared<engram_notes>(std::move(texts), keys, key_notes.data());
    notes->sources = file.strings("engraft.notes.sources");
    notes->sources.resize(notes->texts.size());
    return notes;
}

std::shared_ptr<engram_overlay> load(const llama_model & model, const char * path) {
    overlay_file file(path);
    const std::vector<std::string> names = file.tensor_names();
    if (std::count(names.begin(), names.end(), "entries")) {
        throw std::runtime_error("it holds gated entries, which this engine no longer runs; turn them into notes with "
                "`engraft overlay upgrade OVERLAY --model MODEL`");
    }
    check_model(file.fingerprint(), model, path);

    auto overlay = std::make_shared<engram_overlay>();
    overlay->model = &model;
    overlay->path  = path;

    bool has_keys = false, has_rows = false;
    for (const std::string & name : names) {
        if (name.rfind(KEY_DELTAS, 0) == 0) {
            const int site = engram_site_from_name(model, name.substr(KEY_DELTAS.size()));
            overlay->key_deltas[site] = file.deltas(name, engram_site_width(model, site));
            has_keys = true;
        } else if (name == "keys" || name == "key_slots") {
            has_keys = true;
        } else if (file.version == 1 || name != "checksum") {
            require(name == "rows" || name == "row_deltas", "it holds an unknown tensor '" + name + "'");
            has_rows = true;
        }
    }
    if (has_keys) {
        read_keys(file, *overlay);
    }
    if (has_rows) {
        read_rows(file, *overlay);
        refuse_if_baked(file, *overlay);
    }
    overlay->notes = read_notes(file);
    if (file.version > 1) {
        file.verify();
    }
    return overlay;
}

} // namespace

llama_adapter_engram * llama_adapter_engram_init(const llama_model * model, const char * path) {
    try {
        auto overlay = load(*model, path);
        LLAMA_LOG_INFO("%s: loaded '%s'\n", __func__, path);
        return new llama_adapter_engram{ std::move(overlay) };
    } catch (const std::exception & error) {
        LLAMA_LOG_ERROR("cannot load engram overlay '%s': %s\n", path, error.what());
        return nullptr;
    }
}

void llama_adapter_engram_accept_notes(llama_adapter_engram * adapter) {
    adapter->notes_are_read = true;
}

bool llama_adapter_engram_has_deltas(const llama_adapter_engram * adapter) {
    return !adapter->overlay->key_deltas.empty() || !adapter->overlay->rows.empty();
}

void llama_adapter_engram_free(llama_adapter_engram * adapter) {
    delete adapter;
}
