// Chooses the notes that a conversation opens. docs/notes.md describes the rules.
//
// What a message opens depends on it and on those before it alone, so a conversation's prompt keeps its start as it grows.

#include "llama-engram-notes.h"
#include "notes-collection.h"

#include <cstring>
#include <unordered_set>

namespace {

constexpr size_t TOKENS_A_MESSAGE = 1024;

// Rarities, as engram_rarity gives them.
constexpr float A_TELLING_WORD      = 0.25f;
constexpr float A_TOPICAL_WORD      = 0.9f;
constexpr float NAME_IF_CAPITALISED = 2.0f;
constexpr float NAME_IN_ANY_CASE    = 4.5f;

// Words with no name open a note if their weight, times their share of the message's weight, comes to this. A long
// message counts as no heavier than LONG_MESSAGE, so that one very rare word is always enough, and a short
// one as no lighter than SHORT_MESSAGE, so that common words never are.
constexpr float EVIDENCE      = 1.0f;
constexpr float SHORT_MESSAGE = 2.5f;
constexpr float LONG_MESSAGE  = 24.0f;

// Where a note starts in the ranking, before the words that it shares with the message.
constexpr float OF_A_NAMED_SUBJECT = 6, OF_A_MENTION = 4, OF_AN_EARLIER_SUBJECT = 3, COST_OF_A_HOP = 3;

constexpr float OF_A_NAMED_HEADING = 1.5f, OF_A_PAIR_OF_WORDS = 0.5f;

constexpr size_t MOST_NAMESAKES = 3;  // subjects that a part of a name may stand for
constexpr size_t MANY           = 20; // notes, that a small model can still choose among
constexpr size_t FEW            = 6;
constexpr int    MOST_HOPS      = 3;

using namespace engram;

using scores = std::unordered_map<note_id, float>;
using keys   = std::set<std::string>;

struct candidate {
    note_id id;
    float   score;
    int     hops;

    bool operator<(const candidate & other) const { return std::tie(other.score, other.id) < std::tie(score, id); }
};

std::vector<candidate> best_first(const scores & scored) {
    std::vector<candidate> sorted;
    for (const auto & [id, score] : scored) {
        if (score > 0) {
            sorted.push_back({ id, score, 0 });
        }
    }
    std::sort(sorted.begin(), sorted.end());
    return sorted;
}

std::set<std::string> word_pairs(const std::vector<engram_word> & words) {
    std::set<std::string> pairs;
    for (size_t i = 1; i < words.size(); ++i) {
        pairs.insert(words[i - 1].folded + " " + words[i].folded);
    }
    return pairs;
}

// A term of a message, and what it adds to each note that has it.
struct clue {
    float  rarity;
    float  selectivity;
    bool   in_name;
    scores notes;

    // A word that many notes have hardly ranks them, but it does show that the message is about them.
    float relevance() const { return std::max(std::sqrt(selectivity), 0.5f); }
};

// What one message opens.
class message_reader {
public:
    message_reader(const collection & notes, const keys & earlier, const keys & latest) : notes(notes), earlier(earlier), latest(latest) {}

    // Others than the user open notes by whole names alone, since their messages are long and ask nothing.
    std::vector<candidate> read(const std::string & text, bool from_user) {
        const std::vector<engram_word> words = engram_words(text);
        const std::vector<engram_term> terms = engram_terms(words);
        in_name.assign(words.size(), false);
        for (const auto & [key, first, end] : notes.keys_in(words)) {
            named.insert(key);
            std::fill(in_name.begin() + first, in_name.begin() + end, true);
        }
        if (from_user) {
            find_parts_of_names(words, terms);
            weigh(terms);
        }
        for (const std::string & key : named) {
            offer(notes.facts_among(notes.notes_of(key)), OF_A_NAMED_SUBJECT, MANY, SIZE_MAX, 0);
        }
        if (from_user) {
            for (const std::string & key : named.empty() ? latest : keys()) {
                offer(sharing_words(notes.facts_among(notes.notes_of(key))), OF_AN_EARLIER_SUBJECT, FEW, FEW, 0);
            }
            offer_mentions();
            offer_by_words();
            offer_passages(words);
            for (int hop = 1; hop <= MOST_HOPS; ++hop) {
                offer_further(hop);
            }
        }
        return ranked();
    }

    keys named;

private:
    // A first name, say, or a name with an ending. It stands for a subject that was named before, if one has it.
    void find_parts_of_names(const std::vector<engram_word> & words, const std::vector<engram_term> & terms) {
        std::map<std::string, int> votes;
        std::map<std::string, keys> meanings; // by the term's spelling
        for (const engram_term & term : terms) {
            if (in_name[term.first] || meanings.count(term.typed)) {
                continue;
            }
            keys exact, inflected;
            notes.for_forms(term.folded, [&](uint64_t, const std::string &, const engram_notes::uses & uses, float likeness) {
                for (size_t i = 0; likeness > 0.5f && i < uses.keys.size(); ++i) {
                    (likeness == 1 ? exact : inflected).insert(*uses.keys[i]);
                }
            });
            keys & meant = meanings[term.typed];
            if (!exact.empty() || !inflected.empty()) {
                const bool  capital = engram_has_capital(term.typed) && !exact.empty();
                const float rarity  = (words[term.first].opens_sentence ? engram_rarity_in_any_case : engram_rarity)(*notes.vocab, term.typed);
                if (rarity >= (capital ? NAME_IF_CAPITALISED : NAME_IN_ANY_CASE)) {
                    meant = exact.empty() ? inflected : exact;
                }
            }
            for (const std::string & key : meant) {
                votes[key] += named.count(key) || earlier.count(key) ? 2 : 1;
            }
        }
        for (auto & [spelling, meant] : meanings) {
            int most = 0;
            for (const std::string & key : meant) {
                most = std::max(most, votes[key]);
            }
            for (auto key = meant.begin(); key != meant.end();) {
                key = votes[*key] < most ? meant.erase(key) : std::next(key);
            }
        }
        for (const engram_term & term : terms) {
            const auto meant = meanings.find(term.typed);
            if (meant != meanings.end() && !meant->second.empty() && meant->second.size() <= MOST_NAMESAKES) {
                named.insert(meant->second.begin(), meant->second.end());
                in_name[term.first] = true;
            }
        }
    }

    void weigh(const std::vector<engram_term> & terms) {
        std::unordered_set<std::string> seen;
        for (const engram_term & term : terms) {
            if (!seen.insert(term.folded).second) {
                continue;
            }
            std::vector<std::tuple<uint64_t, const std::string *, const std::vector<int32_t> *, float>> forms;
            notes.for_forms(term.folded, [&](uint64_t overlay, const std::string & form, const engram_notes::uses & uses, float likeness) {
                forms.emplace_back(overlay, &form, &uses.notes, likeness);
            });
            if (forms.empty() && weight >= LONG_MESSAGE) {
                continue;
            }
            // Each character of a script without spaces is in several terms, which share its weight.
            clue found = { engram_rarity_in_any_case(*notes.vocab, term.typed)/term.size, 0, in_name[term.first], {} };
            if (found.rarity < A_TELLING_WORD) {
                continue; // most notes have it, and going through them would take most of the time
            }
            std::set<note_id> exact;
            for (const auto & [overlay, form, users, likeness] : forms) {
                const float rarity = likeness == 1 ? found.rarity : std::min(found.rarity, engram_rarity_in_any_case(*notes.vocab, *form));
                for (auto user = users->begin(); user != users->end();) {
                    const auto    next = std::upper_bound(user, users->end(), *user);
                    const note_id id   = overlay << 32 | *user;
                    found.notes[id] = std::max(found.notes[id], rarity*likeness*notes.prominence(id, next - user));
                    if (likeness == 1) {
                        exact.insert(id);
                    }
                    user = next;
                }
            }
            // A rare name stays rare though a common one starts alike.
            for (auto & [id, share] : found.notes) {
                share *= notes.selectivity(exact.count(id) ? exact.size() : found.notes.size());
                shared[id] += found.in_name ? 0 : share;
            }
            found.selectivity = notes.selectivity(std::max<size_t>(exact.empty() ? found.notes.size() : exact.size(), 1));
            weight += found.rarity*found.relevance();
            clues.push_back(std::move(found));
        }
    }

    float shared_with(note_id id) const {
        const auto found = shared.find(id);
        return found == shared.end() ? 0 : found->second;
    }

    std::vector<note_id> sharing_words(std::vector<note_id> ids) const {
        ids.erase(std::remove_if(ids.begin(), ids.end(), [&](note_id id) { return shared_with(id) < A_TELLING_WORD; }), ids.end());
        return ids;
    }

    void offer(const candidate & offered) {
        candidate & kept = candidates.try_emplace(offered.id, offered).first->second;
        kept = { offered.id, std::max(kept.score, offered.score), std::min(kept.hops, offered.hops) };
    }

    // The `least` that share most with the message, and up to `most` of those that share nearly as much as the best.
    void offer(const std::vector<note_id> & ids, float start, size_t least, size_t most, int hops) {
        std::vector<candidate> sorted;
        for (const note_id id : ids) {
            sorted.push_back({ id, shared_with(id), hops });
        }
        std::sort(sorted.begin(), sorted.end());
        for (size_t i = 0; i < std::min(sorted.size(), most) && (i < least || sorted[i].score >= sorted[0].score/2); ++i) {
            offer({ sorted[i].id, start + sorted[i].score, hops });
        }
    }

    // Other subjects' notes that name this one, as "Priya manages Tom" names Tom.
    void offer_mentions() {
        for (const std::string & key : named) {
            const std::vector<engram_term> parts = engram_terms(engram_words(without_gaps(key)));
            std::vector<note_id> fewest;
            for (const engram_term & part : parts) {
                std::vector<note_id> users = notes.facts_among(notes.notes_with(part.folded));
                if (&part == &parts.front() || users.size() < fewest.size()) {
                    fewest = std::move(users);
                }
            }
            std::sort(fewest.begin(), fewest.end(), [&](note_id a, note_id b) {
                return candidate{ a, shared_with(a), 0 } < candidate{ b, shared_with(b), 0 };
            });
            std::vector<note_id> mentions;
            for (size_t i = 0; i < fewest.size() && mentions.size() < (named.size() == 1 && shared_with(fewest[i]) > 1 ? 5*MANY : FEW); ++i) {
                if (!candidates.count(fewest[i]) && engram_phrase(engram_words(notes.text(fewest[i]))).find(key) != std::string::npos) {
                    mentions.push_back(fewest[i]);
                }
            }
            offer(mentions, OF_A_MENTION, FEW, SIZE_MAX, 0);
        }
    }

    // A key's phrase has a space between the characters of a script without spaces, which their terms do not span.
    static std::string without_gaps(const std::string & key) {
        std::string text;
        for (const engram_word & word : engram_words(key)) {
            text += word.gram > 1 ? word.folded : " " + word.folded + " ";
        }
        return text;
    }

    // The further down the ranking, the nearer a note has to be to the best.
    void offer_the_best(const std::vector<candidate> & sorted, size_t most) {
        for (size_t i = 0; i < std::min(sorted.size(), most); ++i) {
            if (sorted[i].score >= (i < 2 ? 0.45f : i < FEW ? 0.6f : 0.75f)*sorted[0].score) {
                offer(sorted[i]);
            }
        }
    }

    bool is_enough(const std::vector<const clue *> & given, note_id id) const {
        float evidence = 0;
        for (const clue * c : given) {
            evidence += c->notes.count(id) ? c->notes.at(id)/c->selectivity*c->relevance() : 0;
        }
        return evidence*evidence >= EVIDENCE*std::clamp(weight, SHORT_MESSAGE, LONG_MESSAGE);
    }

    // A heading says less of a passage than a subject does of a fact, so passages are ranked by all their words.
    void offer_passages(const std::vector<engram_word> & words) {
        scores found;
        std::vector<const clue *> all;
        for (const clue & c : clues) {
            all.push_back(&c);
            for (const auto & [id, share] : c.notes) {
                found[id] += notes.is_passage(id) ? share : 0;
            }
        }
        const std::string phrase = engram_phrase(words);
        bool by_heading = false;
        for (const std::string & key : named) {
            for (const note_id id : notes.notes_of(key)) {
                found[id]  += notes.is_passage(id) && phrase.find(key) != std::string::npos ? OF_A_NAMED_HEADING : 0;
                by_heading |= notes.is_passage(id);
            }
        }
        std::vector<candidate> sorted = best_first(found);
        if (sorted.empty() || !(by_heading || is_enough(all, sorted[0].id))) {
            return;
        }
        sorted.resize(std::min(sorted.size(), 2*MANY));
        const std::set<std::string> pairs = word_pairs(words);
        for (candidate & passage : sorted) {
            for (const std::string & pair : word_pairs(engram_words(notes.text(passage.id)))) {
                passage.score += OF_A_PAIR_OF_WORDS*pairs.count(pair);
            }
        }
        std::sort(sorted.begin(), sorted.end());
        offer_the_best(sorted, MANY);
    }

    // The facts that best account for the words that no open note has, and then the same for the words that are left.
    void offer_by_words() {
        std::vector<note_id> accounting;
        for (const std::string & key : named.empty() ? latest : named) {
            const std::vector<note_id> own = notes.facts_among(notes.notes_of(key));
            accounting.insert(accounting.end(), own.begin(), own.end());
        }
        for (int round = 0; round < 3; ++round) {
            scores left;
            std::vector<const clue *> unaccounted;
            for (const clue & c : clues) {
                const bool accounted = std::any_of(accounting.begin(), accounting.end(), [&](note_id id) { return c.notes.count(id); });
                if (!c.in_name && (!accounted || (round == 0 && c.rarity*c.selectivity >= NAME_IN_ANY_CASE))) {
                    unaccounted.push_back(&c);
                    for (const auto & [id, share] : c.notes) {
                        left[id] += notes.is_passage(id) ? 0 : share;
                    }
                }
            }
            const std::vector<candidate> sorted = best_first(left);
            if (sorted.empty() || !is_enough(unaccounted, sorted[0].id)) {
                return;
            }
            offer_the_best(sorted, named.empty() && round == 0 ? 5*MANY : FEW);
            accounting.push_back(sorted[0].id);
        }
    }

    // Whether the message has a word that no note on offer has. It may be another word for what one of them says.
    bool asks_for_more() const {
        return std::any_of(clues.begin(), clues.end(), [&](const clue & c) {
            const auto has_it = [&](const auto & offered) { return c.notes.count(offered.first) > 0; };
            return !c.in_name && c.rarity >= A_TOPICAL_WORD && std::none_of(candidates.begin(), candidates.end(), has_it);
        });
    }

    // The subjects that the best notes of the last hop name, where those notes may be a step towards the answer.
    void offer_further(int hop) {
        const bool follow_any = (hop == 1 || candidates.size() < FEW) && asks_for_more();
        size_t     n_followed = 0;
        for (const candidate & parent : ranked()) {
            if (parent.hops != hop - 1 || n_followed >= FEW || (!follow_any && shared_with(parent.id) < A_TELLING_WORD)) {
                continue;
            }
            const std::vector<engram_word> words = engram_words(notes.text(parent.id));
            for (const auto & [key, first, end] : notes.keys_in(words)) {
                // Passages name each other's headings all the time.
                const std::vector<note_id> own = notes.is_passage(parent.id) ? notes.facts_among(notes.notes_of(key)) : notes.notes_of(key);
                const bool is_own    = std::find(own.begin(), own.end(), parent.id) != own.end();
                const bool is_a_name = end - first > 1 || engram_rarity(*notes.vocab, words[first].typed) >= NAME_IF_CAPITALISED;
                if (own.empty() || !is_a_name || named.count(key) || n_followed >= FEW || !followed.insert(key).second) {
                    continue;
                }
                // The rest of a note's own subject is wanted only where the message asks for more than that note has.
                const std::vector<note_id> wanted = is_own ? sharing_words(own) : own;
                offer(wanted, parent.score - COST_OF_A_HOP, FEW, FEW, hop);
                n_followed += !is_own;
            }
            if (hop == 1 && follow_any && !notes.is_passage(parent.id)) {
                offer_by_shared_names(parent, words);
            }
        }
    }

    // Two notes may be joined by a name that is no note's subject, as "Priya is in Atlas" and "Atlas owns Ledgerly" are.
    void offer_by_shared_names(const candidate & parent, const std::vector<engram_word> & words) {
        for (const engram_word & word : words) {
            if (word.opens_sentence || !engram_has_capital(word.typed) || notes.is_in_a_key(word.folded)) {
                continue;
            }
            const std::vector<note_id> users = notes.facts_among(notes.notes_with(word.folded));
            if (users.size() <= FEW && engram_rarity_in_any_case(*notes.vocab, word.typed) >= NAME_IF_CAPITALISED) {
                offer(users, parent.score - 2*COST_OF_A_HOP, FEW, FEW, 1);
            }
        }
    }

    std::vector<candidate> ranked() const {
        std::vector<candidate> sorted;
        for (const auto & [id, found] : candidates) {
            sorted.push_back(found);
        }
        std::sort(sorted.begin(), sorted.end());
        return sorted;
    }

    const collection & notes;
    const keys &       earlier; // all that earlier messages named
    const keys &       latest;  // those of the last that named any

    std::vector<bool> in_name;    // by word
    std::vector<clue> clues;
    float             weight = 0; // of all the clues
    scores            shared;     // with the message, apart from its names
    keys              followed;
    std::map<note_id, candidate> candidates;
};

} // namespace

size_t llama_adapter_engram_n_notes(const llama_adapter_engram * adapter) {
    return adapter->overlay->notes ? adapter->overlay->notes->texts.size() : 0;
}

size_t llama_engram_open_notes(llama_adapter_engram * const * adapters, size_t n_adapters,
        const llama_chat_message * messages, size_t n_messages, llama_engram_note * out, size_t capacity) {
    const collection notes(adapters, n_adapters);
    struct opened {
        llama_engram_note   note;
        std::pair<int, int> need; // the last message that wanted it, negated, and its place in that one's ranking
    };
    std::map<std::string_view, opened> open; // by text, since two overlays may have one note
    keys earlier, latest;
    for (size_t m = 0; notes.vocab && m < n_messages; ++m) {
        const bool from_user = strcmp(messages[m].role, "user") == 0;
        message_reader reader(notes, earlier, latest);
        size_t n_tokens = 0;
        int    place    = 0;
        for (const candidate & found : reader.read(messages[m].content, from_user)) {
            const std::string & text = notes.text(found.id);
            n_tokens += notes.vocab->tokenize(text, false).size() + 1;
            if (n_tokens > TOKENS_A_MESSAGE && place > 0) {
                break;
            }
            const llama_engram_note note = { text.c_str(), int32_t(found.id >> 32), int32_t(found.id), int32_t(m), found.hops };
            open.try_emplace(text, opened{ note, {} }).first->second.need = { -int(m), place++ };
        }
        earlier.insert(reader.named.begin(), reader.named.end());
        if (from_user && !reader.named.empty()) {
            latest = reader.named;
        }
    }
    std::vector<opened> sorted;
    for (const auto & [text, entry] : open) {
        sorted.push_back(entry);
    }
    std::sort(sorted.begin(), sorted.end(), [](const opened & a, const opened & b) { return a.need < b.need; });
    sorted.resize(std::min(sorted.size(), capacity));
    std::transform(sorted.begin(), sorted.end(), out, [](const opened & entry) { return entry.note; });
    return sorted.size();
}
