// An overlay's notes: which of them a conversation opens, and the text that the model is to read.
// The caller puts that text into the prompt, as llama-server does. Any thread may make these calls.
#pragma once

#include "llama-engram.h"

#ifdef __cplusplus
extern "C" {
#endif

struct llama_engram_note {
    const char * text;    // lives as long as its overlay
    int32_t      overlay; // its place among the adapters that were given
    int32_t      note;    // its number in the overlay; a later note is newer
    int32_t      message; // the first that opened it
    int32_t      hops;    // 0 if the message opened it, 1 if such a note did, and so on
};

LLAMA_API size_t llama_adapter_engram_n_notes(const struct llama_adapter_engram * adapter);

// Fills `notes` with those that the messages open, the most needed first, and returns how many, at most `capacity`.
// An adapter that is NULL is passed over. Give a raw prompt as one message of the role "user".
LLAMA_API size_t llama_engram_open_notes(
        struct llama_adapter_engram * const * adapters, size_t n_adapters,
        const struct llama_chat_message * messages, size_t n_messages,
        struct llama_engram_note * notes, size_t capacity);

// Writes the notes as one text, in the order in which they are best read, with every special token's spelling broken
// by a space. Returns the text's length in bytes, of which at most `size` are written, with no NUL after them.
LLAMA_API size_t llama_engram_notes_text(
        const struct llama_vocab * vocab, const struct llama_engram_note * notes, size_t n_notes, char * text, size_t size);

#ifdef __cplusplus
}
#endif
