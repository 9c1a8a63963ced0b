// Puts notes into llama-server's prompts: those that a request opens in the overlays, and those that it brings.
// A fault of the request's is a std::invalid_argument.
#pragma once

#include "server-common.h"
#include "server-engram.h"

#include <functional>
#include <mutex>

// What the threads that answer requests need of the one that runs the model.
class server_notes {
public:
    using counter = std::function<size_t(const json & prompt, const std::vector<raw_buffer> & files)>;

    // `reload` has the model's thread take up changed files and call `publish`, and waits for it.
    void set_model(const llama_vocab * vocab, int32_t n_ctx, int32_t n_predict, counter count, std::function<void()> reload);
    void publish(const server_engram_overlays & overlays);

    bool has_notes();

    // Rewrites the "prompt" of `request`, which was rendered from these inputs, and notes in it what was read.
    void add_to_chat(json & request, const common_chat_templates * templates, common_chat_templates_inputs inputs,
            const common_chat_session & session, const std::vector<raw_buffer> & files);

    // The same for a request with one raw prompt or several. One that has been through add_to_chat stays as it is.
    json add_to_prompts(json request, bool is_chat);

    // What the reply to one of the request's prompts says of its notes.
    static json report(const json & request, size_t i);

private:
    struct reading;

    server_engram_overlays current();

    std::mutex                            mutex;
    std::optional<server_engram_overlays> overlays;

    const llama_vocab *   vocab     = nullptr;
    int32_t               n_ctx     = 0;
    int32_t               n_predict = -1;
    counter               count;
    std::function<void()> reload;
};

// Adds a report to a reply, or to the last event of a stream.
json server_notes_reply(json reply, const json & report);

// An adapter that was trained to read notes is off where there are none.
std::vector<common_adapter_lora_info> server_notes_loras(std::vector<common_adapter_lora_info> loras, const json & report);

// A model that cannot rewind keeps its state only where a user's message starts. This adds the end of the notes.
void server_notes_keep_state(const llama_vocab * vocab, const json & request, const server_tokens & tokens, common_chat_msg_spans & spans);
