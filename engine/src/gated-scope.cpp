// Finds which scopes a text has open at a token, from its tokens alone.

#include "gated.h"

#include "llama-vocab.h"

#include <algorithm>

namespace {

constexpr int32_t NEAR         = 48; // tokens within which a name counts in running text
constexpr int32_t CUES_IN_TEXT = 24, CUES_IN_A_TURN = 64;
constexpr size_t  MOST_CARRIED = 2;

bool is_ascii_word(uint8_t byte) { return (byte >= '0' && byte <= '9') || ((byte | 32) >= 'a' && (byte | 32) <= 'z'); }
bool leads_letter (uint8_t byte) { return byte >= 0xc3 && byte <= 0xd5; } // of the Latin, Greek and Cyrillic scripts

bool starts_in_word(const std::string & piece) {
    return !piece.empty() && (is_ascii_word(piece[0]) || leads_letter(piece[0]));
}

bool ends_in_word(const std::string & piece) {
    return !piece.empty() && (is_ascii_word(piece.back()) || (piece.size() > 1 && leads_letter(piece[piece.size() - 2])));
}

bool is_capitalised(const std::string & piece) {
    const char first = piece.c_str()[piece[0] == ' '];
    return first >= 'A' && first <= 'Z';
}

bool names_subject(engram_kind kind) { return kind == engram_kind::name || kind == engram_kind::part; }

void add_once(std::vector<int32_t> & numbers, int32_t number) {
    if (std::find(numbers.begin(), numbers.end(), number) == numbers.end()) {
        numbers.push_back(number);
    }
}

} // namespace

engram_text::engram_text(const engram_gated & gated, const llama_vocab & vocab, const std::vector<llama_token> & tokens) :
        vocab(vocab), tokens(tokens) {
    for (int32_t last = 0; last < (int32_t) tokens.size(); ++last) {
        int32_t node = 0;
        for (int32_t at = last; at >= 0 && (node = gated.edges.find(engram_overlay::edge(node, tokens[at]))) >= 0; --at) {
            add_matches(last, gated.openers[node]);
        }
    }
}

const std::string & engram_text::piece(int32_t at) const {
    static const std::string nothing;
    return at < 0 || at >= (int32_t) tokens.size() || tokens[at] < 0 ? nothing : vocab.token_to_piece(tokens[at]);
}

bool engram_text::joined(int32_t at) const {
    return starts_in_word(piece(at)) && ends_in_word(piece(at - 1));
}

bool engram_text::follows_a_name(int32_t first) const {
    if (piece(first)[0] != ' ' || !ends_in_word(piece(first - 1))) {
        return false;
    }
    for (auto earlier = matches.rbegin(); earlier != matches.rend() && earlier->last >= first - 1; ++earlier) {
        if (earlier->last == first - 1 && earlier->opener.kind == engram_kind::title) {
            return false;
        }
    }
    int32_t start = first - 1;
    while (joined(start)) {
        --start;
    }
    return is_capitalised(piece(start));
}

void engram_text::add_matches(int32_t last, const std::vector<engram_opener> & openers) {
    const auto subjects = std::count_if(openers.begin(), openers.end(), [](auto & o) { return names_subject(o.kind); });
    for (const engram_opener & opener : openers) {
        const int32_t first   = last + 1 - opener.length;
        const bool    is_mark = opener.kind == engram_kind::turn || opener.kind == engram_kind::reply;
        const bool    is_part = opener.kind == engram_kind::part;
        if ((!is_mark && joined(first)) || (is_part && (subjects > 1 || follows_a_name(first)))) {
            continue;
        }
        const std::string & next = piece(last + 1);
        const bool name_goes_on = is_part && next[0] == ' ' && is_capitalised(next) && next != " I";
        matches.push_back({ first, last, opener, !is_mark && (joined(last + 1) || name_goes_on) });
    }
}

engram_view engram_text::view(int32_t at) const {
    const int32_t oldest = std::max(at + 1 - ENGRAM_REACH, 0);
    const auto    newest = std::make_reverse_iterator(
            std::partition_point(matches.begin(), matches.end(), [&](const match & m) { return m.last <= at; }));

    const match * turn = nullptr, * reply = nullptr;
    for (auto m = newest; !turn && m != matches.rend() && m->first >= oldest; ++m) {
        turn  = m->opener.kind == engram_kind::turn ? &*m : nullptr;
        reply = m->opener.kind == engram_kind::reply && !reply ? &*m : reply;
    }
    engram_view view;
    if (turn && !reply) {
        return view; // the user is still speaking
    }
    const bool    awaits_reply = reply && reply->last == at;
    const int32_t turn_start   = turn ? turn->last + 1 : oldest;
    const int32_t near         = awaits_reply ? turn_start : std::max(turn_start, at + 1 - NEAR);
    view.place = awaits_reply ? engram_place::reply : reply ? engram_place::prose : engram_place::text;

    std::vector<const match *> names;
    for (auto m = newest; m != matches.rend() && m->first >= oldest; ++m) {
        const bool is_near = m->last >= near;
        if (!is_near && view.place == engram_place::reply && view.subjects.empty()) {
            view.place = engram_place::follow_up;
        }
        if (!is_near && (view.place != engram_place::follow_up || view.subjects.size() == MOST_CARRIED)) {
            break;
        }
        if (m->cut && m->last < at) {
            continue;
        }
        if (m->opener.kind == engram_kind::word && is_near) {
            add_once(view.words, m->opener.scope);
        }
        const bool inside = !names.empty() && names.back()->first <= m->first &&
                names.back()->opener.length > m->opener.length;
        if (names_subject(m->opener.kind) && !inside) {
            add_once(view.subjects, m->opener.scope);
            names.push_back(&*m);
        }
    }
    if (view.place == engram_place::follow_up && view.subjects.empty()) {
        view.place = engram_place::reply;
    }

    const int32_t stop  = awaits_reply ? reply->first : at + 1;
    const int32_t start = awaits_reply ? std::max(turn_start, stop - CUES_IN_A_TURN) :
                                         std::max(reply ? reply->last + 1 : oldest, stop - CUES_IN_TEXT);
    for (int32_t i = start; i < stop && !(view.subjects.empty() && view.words.empty()); ++i) {
        if (std::none_of(names.begin(), names.end(), [&](const match * m) { return m->first <= i && i <= m->last; })) {
            add_once(view.cues, tokens[i]);
        }
    }
    return view;
}
