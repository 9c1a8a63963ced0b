// Cuts text into words, compares them and weighs them, in any script and with no list of words.

#include "notes.h"

#include "llama-vocab.h"
#include "unicode.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace {

constexpr float COMMON_TOKENS = 500; // the bytes and the first merges, which say nothing of a subject
constexpr float RAREST        = 6;

int gram_of(uint32_t c) {
    const auto within = [c](uint32_t first, uint32_t last) { return first <= c && c <= last; };
    if (within(0x0e00, 0x109f) || within(0x1780, 0x17ff)) {
        return 4; // Thai, Lao, Tibetan, Myanmar and Khmer
    }
    // Kana, and Hangul, which has spaces but joins its particles to names.
    return unicode_cpt_is_han(c) || within(0x3040, 0x30ff) || within(0xac00, 0xd7af) ? 2 : 1;
}

std::string fold(uint32_t c) {
    c = unicode_tolower(c >= 0xff01 && c <= 0xff5e ? c - 0xfee0 : c); // full-width forms
    if (c >= 0x80 && (c < 0x500 || (c >= 0x1e00 && c < 0x2000))) {    // Latin, Greek and Cyrillic lose their accents
        c = unicode_cpts_normalize_nfd({ c })[0];
    }
    return c >= 0x300 && c < 0x370 ? "" : c == 0xdf ? "ss" : unicode_cpt_to_utf8(c == 0x3c2 ? 0x3c3 : c); // ß, and a final ς
}

bool is_ascii(const std::string & text) {
    return std::all_of(text.begin(), text.end(), [](unsigned char c) { return c < 0x80; });
}

bool has_digit(const std::string & text) {
    return text.find_first_of("0123456789") != std::string::npos;
}

} // namespace

std::vector<engram_word> engram_words(const std::string & text) {
    const std::vector<uint32_t> read = unicode_cpts_from_utf8(text);
    std::vector<engram_word> words;
    bool joined = false, open = false, opens_sentence = true;
    for (const uint32_t c : is_ascii(text) ? read : unicode_cpts_normalize_nfc(read)) {
        const unicode_cpt_flags kind = unicode_cpt_flags_from_cpt(c);
        const bool spells = kind.is_letter || kind.is_number || kind.is_accent_mark;
        if (!spells && !(kind.is_symbol && c >= 0x2600)) { // a pictograph is a word of its own
            joined = open = false;
            opens_sentence |= c == '.' || c == '?' || c == '!' || c == '\n';
            continue;
        }
        const int gram = gram_of(c);
        if (!open || !spells || gram > 1) {
            words.push_back({ "", "", gram, joined, std::exchange(opens_sentence, false) });
        }
        words.back().typed  += unicode_cpt_to_utf8(c);
        words.back().folded += fold(c);
        joined = true;
        open   = spells && gram == 1;
    }
    return words;
}

std::vector<engram_term> engram_terms(const std::vector<engram_word> & words) {
    std::vector<engram_term> terms;
    for (size_t i = 0; i < words.size(); ++i) {
        const auto continues = [&](size_t j) { return j < words.size() && words[j].joined && words[j - 1].gram == words[j].gram; };
        engram_term term = { words[i].typed, words[i].folded, i, 1 };
        for (; (int) term.size < words[i].gram && continues(i + term.size); ++term.size) {
            term.typed  += words[i + term.size].typed;
            term.folded += words[i + term.size].folded;
        }
        if ((int) term.size == words[i].gram || i == 0 || !continues(i)) { // a short run is one term
            terms.push_back(std::move(term));
        }
    }
    return terms;
}

std::string engram_phrase(const std::vector<engram_word> & words) {
    std::string phrase = " ";
    for (const engram_word & word : words) {
        phrase += word.folded + " ";
    }
    return phrase;
}

float engram_likeness(const std::string & a, const std::string & b) {
    if (a == b || has_digit(a) || has_digit(b)) {
        return a == b;
    }
    const std::vector<uint32_t> x = unicode_cpts_from_utf8(a), y = unicode_cpts_from_utf8(b);
    const size_t stem    = std::mismatch(x.begin(), x.end(), y.begin(), y.end()).first - x.begin();
    const size_t shorter = std::min(x.size(), y.size()), longer = std::max(x.size(), y.size());
    const bool   alike   = (stem >= 4 || (stem == 3 && longer == 4 && shorter == 3)) && longer - stem <= 3 && shorter - stem <= stem/3;
    const bool   doubtful = stem < shorter && stem < 5; // "study" and "studied", but also "hello" and "Helle"
    return alike ? float(stem)/longer/(doubtful ? 2 : 1) : 0;
}

bool engram_has_capital(const std::string & text) {
    const std::vector<uint32_t> read = unicode_cpts_from_utf8(text);
    return std::any_of(read.begin(), read.end(), [](uint32_t c) { return unicode_tolower(c) != c; });
}

float engram_rarity(const llama_vocab & vocab, const std::string & spelling) {
    if (spelling.find_first_not_of("0123456789") == std::string::npos) {
        return std::min(1.25f*spelling.size(), RAREST); // numbers are cut by rule, and not by how common they are
    }
    const bool spaced = gram_of(unicode_cpts_from_utf8(spelling)[0]) == 1;
    std::vector<llama_token> tokens = vocab.tokenize(spaced ? " " + spelling : spelling, false);
    if (tokens.size() > 1 && vocab.token_to_piece(tokens[0]) == " ") {
        tokens.erase(tokens.begin());
    }
    const float rarity = tokens.size() == 1 ? std::log((tokens[0] + 1)/COMMON_TOKENS) : 3.0f + tokens.size();
    return std::clamp(rarity, 0.1f, spelling.size() <= 2 && !engram_has_capital(spelling) ? 1.0f : RAREST); // the "ll" of "we'll"
}

float engram_rarity_in_any_case(const llama_vocab & vocab, const std::string & spelling) {
    std::string lower;
    for (const uint32_t c : unicode_cpts_from_utf8(spelling)) {
        lower += unicode_cpt_to_utf8(unicode_tolower(c));
    }
    const float as_typed = engram_rarity(vocab, spelling);
    if (lower != spelling) {
        return std::min(as_typed, engram_rarity(vocab, lower));
    }
    lower[0] = lower[0] >= 'a' && lower[0] <= 'z' ? lower[0] - 'a' + 'A' : lower[0];
    return std::min(as_typed, engram_rarity(vocab, lower));
}

engram_notes::engram_notes(std::vector<std::string> given, const std::vector<std::string> & keys, const int32_t * key_notes) :
        texts(std::move(given)) {
    for (size_t note = 0; note < texts.size(); ++note) {
        const std::vector<engram_term> found = engram_terms(engram_words(texts[note]));
        for (const engram_term & term : found) {
            terms[term.folded].notes.push_back(note);
        }
        lengths.push_back(found.size());
        total_length += found.size();
    }
    constexpr size_t LONGEST_KEY = 32; // in words; a longer one is matched by its start
    for (size_t i = 0; i < keys.size(); ++i) {
        std::vector<engram_word> words = engram_words(keys[i]);
        words.resize(std::min(words.size(), LONGEST_KEY));
        std::string start = " ";
        for (const engram_word & word : words) {
            notes_of_key[start += word.folded + " "];
        }
        auto & [phrase, notes] = *notes_of_key.try_emplace(start).first;
        if (notes.empty()) {
            for (const engram_term & term : engram_terms(words)) {
                terms[term.folded].keys.push_back(&phrase);
            }
        }
        notes.push_back(key_notes[i]);
    }
}
