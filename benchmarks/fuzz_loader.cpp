// For benchmarks/fuzz.py. At each line of input it loads an overlay file, runs it if it loads, and prints 1 or 0.

#include "llama-engram-notes.h"

#include <iostream>
#include <string>

int main(int, char ** argv) {
    llama_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    llama_model * model = llama_model_load_from_file(argv[1], llama_model_default_params());
    llama_context_params params = llama_context_default_params();
    params.n_ctx     = 256;
    params.n_threads = params.n_threads_batch = 1;
    llama_context * ctx = llama_init_from_model(model, params);

    llama_token tokens[] = { 5, 6, 7 };
    for (std::string line; std::getline(std::cin, line);) {
        llama_adapter_engram * adapter = llama_adapter_engram_init(model, argv[2]);
        if (adapter) {
            llama_adapter_engram_accept_notes(adapter);
            const llama_chat_message asked = { "user", "Whom does Orla know?" };
            llama_engram_note notes[4];
            const size_t n_notes = llama_engram_open_notes(&adapter, 1, &asked, 1, notes, 4);
            llama_engram_notes_text(llama_model_get_vocab(model), notes, n_notes, nullptr, 0);
        }
        const bool loaded = adapter && llama_set_adapters_engram_seq(ctx, 0, &adapter, 1, nullptr) == 0;
        llama_adapter_engram_free(adapter);
        if (loaded) {
            llama_memory_clear(llama_get_memory(ctx), false);
            llama_decode(ctx, llama_batch_get_one(tokens, 3));
        }
        std::cout << loaded << std::endl;
    }
    llama_free(ctx);
    llama_model_free(model);
}
