// Gated entries: n-grams open scopes, and the stream decides which entry of an open scope speaks.
// docs/format.md is the specification, and engraft/overlay/scope.py is the same reading of a text in Python.
#pragma once

#include "engram-internal.h"

#include <mutex>
#include <unordered_map>

struct llama_vocab;

constexpr int32_t ENGRAM_REACH = 1024; // tokens within which a subject is remembered
constexpr int     ENGRAM_TERMS = 3;    // scopes, and gates, that an entry may need

enum class engram_kind  : int32_t { name, part, word, title, turn, reply, count };
enum class engram_place : int32_t { text, prose, reply, follow_up, sequel, end, count };

struct engram_opener {
    int32_t     scope;
    engram_kind kind;
    int32_t     length;
};

// -1 fills what is unused.
struct engram_entry {
    engram_place place;
    int32_t      topic;
    int32_t      unless;
    int32_t      needs[ENGRAM_TERMS];
    int32_t      gates[ENGRAM_TERMS];
    float        floors[ENGRAM_TERMS];
    float        bias;

    std::vector<llama_token> tokens;
};

// The tokens that entries are giving, and the number of the next.
struct engram_run {
    std::shared_ptr<const std::vector<llama_token>> tokens;
    size_t                                          next = 0;
    float                                           lead = 1; // the factor on the first token's value
};

// The runs under way, by a hash of the text up to their last step. A text always gives the same run, so this needs no
// care when a sequence is rewound or copied. The oldest are dropped.
class engram_runs {
public:
    engram_run find(uint64_t text);
    void       set (uint64_t text, const engram_run & run);

private:
    std::mutex                               mutex;
    std::unordered_map<uint64_t, engram_run> newer, older;
};

struct engram_gated {
    // The openers form a trie that is read from the newest token backwards. Node 0 is its root.
    engram_index                            edges;
    std::vector<std::vector<engram_opener>> openers = { {} }; // by node

    std::map<int, std::vector<float>> keys; // by site, [gates, width]
    std::vector<float>                biases;
    engram_index                      cues; // (gate, token) -> its place in cue_weights
    std::vector<float>                cue_weights;

    std::unordered_map<int32_t, std::vector<engram_entry>> entries; // by their first scope
    std::vector<llama_token>                               ending;  // of a reply

    engram_index  value_rows; // by token
    engram_matrix values;

    mutable engram_runs runs;
};

// What a text has open at one token. With `place` at count, no entry may speak.
struct engram_view {
    engram_place             place = engram_place::count;
    std::vector<int32_t>     subjects; // scopes, the latest first
    std::vector<int32_t>     words;
    std::vector<llama_token> cues;     // distinct
};

// The openers that a stretch of text holds. It keeps references to its arguments.
class engram_text {
public:
    engram_text(const engram_gated & gated, const llama_vocab & vocab, const std::vector<llama_token> & tokens);

    engram_view view(int32_t at) const;

private:
    // It spans tokens[first] to tokens[last], and is `cut` if the next token makes it part of another word or name.
    struct match {
        int32_t       first, last;
        engram_opener opener;
        bool          cut;
    };

    void add_matches(int32_t last, const std::vector<engram_opener> & openers);
    bool follows_a_name(int32_t first) const;

    const std::string & piece(int32_t at) const;
    bool joined(int32_t at) const; // whether that token goes on with the word before it

    const llama_vocab &              vocab;
    const std::vector<llama_token> & tokens;
    std::vector<match>               matches; // by their last token, and then the shorter first
};
