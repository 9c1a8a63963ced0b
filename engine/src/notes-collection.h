// Looks keys and words up in the notes of several overlays, as in one collection.
#pragma once

#include "engram-internal.h"
#include "notes.h"

#include "llama-model.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace engram {

using note_id = uint64_t; // the overlay and the note's number, so that a greater one is newer

class collection {
public:
    collection(llama_adapter_engram * const * adapters, size_t n_adapters) {
        for (size_t i = 0; i < n_adapters; ++i) {
            if (adapters[i] && adapters[i]->overlay->notes) {
                parts[i] = adapters[i]->overlay->notes.get();
                vocab    = &adapters[i]->overlay->model->vocab;
                size    += parts[i]->texts.size();
                length  += parts[i]->total_length;
            }
        }
    }

    const std::string & text(note_id id) const { return parts.at(id >> 32)->texts[uint32_t(id)]; }

    bool is_passage(note_id id) const { return !parts.at(id >> 32)->sources[uint32_t(id)].empty(); }

    std::vector<note_id> facts_among(std::vector<note_id> ids) const {
        ids.erase(std::remove_if(ids.begin(), ids.end(), [&](note_id id) { return is_passage(id); }), ids.end());
        return ids;
    }

    std::vector<note_id> notes_of(const std::string & key) const {
        std::vector<note_id> found;
        for (const auto & [i, part] : parts) {
            if (const auto entry = part->notes_of_key.find(key); entry != part->notes_of_key.end()) {
                append(found, i, entry->second);
            }
        }
        return found;
    }

    std::vector<note_id> notes_with(const std::string & term) const {
        std::vector<note_id> found;
        for (const auto & [i, part] : parts) {
            if (const auto entry = part->terms.find(term); entry != part->terms.end()) {
                append(found, i, entry->second.notes);
            }
        }
        found.erase(std::unique(found.begin(), found.end()), found.end());
        return found;
    }

    bool is_in_a_key(const std::string & term) const {
        return std::any_of(parts.begin(), parts.end(), [&](const auto & part) {
            const auto entry = part.second->terms.find(term);
            return entry != part.second->terms.end() && !entry->second.keys.empty();
        });
    }

    // The keys that stand whole among the words, each with the place of its first word and the place after its last.
    std::vector<std::tuple<std::string, size_t, size_t>> keys_in(const std::vector<engram_word> & words) const {
        std::vector<std::tuple<std::string, size_t, size_t>> found;
        for (const auto & [i, part] : parts) {
            for (size_t first = 0; first < words.size(); ++first) {
                std::string phrase = " ";
                for (size_t last = first; last < words.size(); ++last) {
                    const auto entry = part->notes_of_key.find(phrase += words[last].folded + " ");
                    if (entry == part->notes_of_key.end()) {
                        break;
                    }
                    if (!entry->second.empty()) {
                        found.emplace_back(phrase, first, last + 1);
                    }
                }
            }
        }
        return found;
    }

    // Calls `visit` with each form of a term that the notes or keys have: its overlay, spelling, uses and likeness.
    template <typename Visit>
    void for_forms(const std::string & term, Visit visit) const {
        const std::string stem = term.substr(0, std::max<size_t>(3, term.size()/2));
        const bool        only_itself = term.size() < 3 || term.find_first_of("0123456789") != std::string::npos;
        for (const auto & [i, part] : parts) {
            for (auto form = part->terms.lower_bound(only_itself ? term : stem); form != part->terms.end(); ++form) {
                if (only_itself ? form->first != term : form->first.compare(0, stem.size(), stem) != 0) {
                    break;
                }
                if (const float likeness = engram_likeness(term, form->first)) {
                    visit(i, form->first, form->second, likeness);
                }
            }
        }
    }

    // BM25's share for a term that stands `count` times in a note: 1 for once in a note of the mean length.
    float prominence(note_id id, size_t count) const {
        return 2.2f*count/(count + 0.8f + 0.4f*parts.at(id >> 32)->lengths[uint32_t(id)]*size/length);
    }

    // 1 for a term that one note has, and near 0 for one that all have.
    float selectivity(size_t n_notes) const { return std::log((size + 1.0f)/n_notes)/std::log(size + 1.0f); }

    const llama_vocab * vocab = nullptr;

private:
    static void append(std::vector<note_id> & ids, uint64_t overlay, const std::vector<int32_t> & numbers) {
        for (const int32_t number : numbers) {
            ids.push_back(overlay << 32 | number);
        }
    }

    std::map<uint64_t, const engram_notes *> parts;
    size_t size   = 0;
    double length = 0;
};

} // namespace engram
