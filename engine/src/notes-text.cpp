// The text in which a model reads notes.

#include "llama-engram-notes.h"

#include "llama-impl.h"
#include "llama-vocab.h"
#include "unicode.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <tuple>

namespace {

// A tokenizer finds a token that was added to it, such as <think>, even where it is told to take none as special.
// Some vocabularies have words and runs of spaces among those, which are no markup.
bool is_markup(const llama_vocab & vocab, llama_token token) {
    return vocab.is_control(token) || vocab.is_unknown(token) ||
           (vocab.is_user_defined(token) && std::ispunct((unsigned char) vocab.token_get_text(token)[0]));
}

std::string without_markup(const llama_vocab & vocab, std::string text) {
    for (std::string before; before != text;) { // one spelling may hide another
        before = text;
        const std::vector<llama_token> tokens = vocab.tokenize(text, false, true);
        for (const llama_token token : std::set<llama_token>(tokens.begin(), tokens.end())) {
            const std::string spelling = vocab.token_get_text(token);
            if (!spelling.empty() && is_markup(vocab, token) && spelling.find_first_not_of(" \t\r\n") == 0) {
                const size_t first = unicode_len_utf8(spelling[0]);
                replace_all(text, spelling, first < spelling.size() ? spelling.substr(0, first) + " " + spelling.substr(first) : " ");
            }
        }
    }
    return text;
}

} // namespace

size_t llama_engram_notes_text(const llama_vocab * vocab, const llama_engram_note * notes, size_t n_notes, char * out, size_t size) {
    // The order does not follow the question, so that the same notes are the same tokens, which a prompt cache finds.
    std::vector<llama_engram_note> sorted(notes, notes + n_notes);
    std::sort(sorted.begin(), sorted.end(), [](const llama_engram_note & a, const llama_engram_note & b) {
        return std::tie(a.message, a.hops, a.overlay, a.note) < std::tie(b.message, b.hops, b.overlay, b.note);
    });
    std::string text;
    for (const llama_engram_note & note : sorted) {
        text += (text.empty() ? "" : "\n") + std::string(note.text);
    }
    text = without_markup(*vocab, text);
    text.copy(out, size);
    return text.size();
}
