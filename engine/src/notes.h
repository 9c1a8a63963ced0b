// An overlay's notes, indexed by their keys and by their words.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

struct llama_vocab;

// A run of letters and digits or, in a script that puts no spaces between words, one character.
struct engram_word {
    std::string typed;
    std::string folded; // in lower case and without accents
    int         gram;   // how many such characters say about as much as a word; 1 for a word
    bool        joined; // it follows the one before with nothing between
    bool        opens_sentence;
};

// What is looked up: a word, or a few characters of a script without spaces. It covers `size` words from `first`.
struct engram_term {
    std::string typed;
    std::string folded;
    size_t      first;
    size_t      size;
};

std::vector<engram_word> engram_words(const std::string & text);
std::vector<engram_term> engram_terms(const std::vector<engram_word> & words);

// The folded words, each between spaces, so that a search for one phrase in another finds only whole words.
std::string engram_phrase(const std::vector<engram_word> & words);

// From 0 to 1: how nearly two folded words are the same but for their endings, as "manager" and "manages" are.
float engram_likeness(const std::string & a, const std::string & b);

bool engram_has_capital(const std::string & text);

// How rare a term is in text at large, from about 0 ("the") to 6. A tokenizer numbers its tokens from the commonest
// up and cuts rare words in pieces, so the model's own vocabulary tells this for every language that it knows.
float engram_rarity(const llama_vocab & vocab, const std::string & spelling);
float engram_rarity_in_any_case(const llama_vocab & vocab, const std::string & spelling);

struct engram_notes {
    engram_notes(std::vector<std::string> texts, const std::vector<std::string> & keys, const int32_t * key_notes);

    std::vector<std::string> texts;   // oldest first
    std::vector<std::string> sources; // a passage's place in its document; empty for a fact
    std::vector<uint32_t>    lengths; // in terms
    double                   total_length = 0;

    // By phrase. The start of a key is here too, with no notes unless it is a key itself.
    std::unordered_map<std::string, std::vector<int32_t>> notes_of_key;

    struct uses {
        std::vector<int32_t>             notes; // rising, and once for each time that the term stands in the note
        std::vector<const std::string *> keys;  // those that it is a part of
    };
    std::map<std::string, uses> terms; // sorted, so that the forms of a word lie together
};
