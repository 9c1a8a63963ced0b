#include "server-notes.h"

#include "llama-engram-notes.h"

#include <algorithm>

namespace {

constexpr size_t MOST_NOTES = 1024;

// Notes go into the system prompt while no more than this many bytes of the conversation would have to be computed again
// after them. Further on they go before the message that opens them, and all that is cached stays good.
constexpr size_t NEAR_THE_START = 2000;

// Without a heading, small models more often say that they cannot know.
constexpr const char * HEADING = "Facts you know:\n";
constexpr const char * GAP     = "\n\n";
constexpr int32_t      BROUGHT = INT32_MAX; // such a note's overlay and hops, which puts it last

// In a request on its way through the server: the reports, and the prompt up to the end of its first notes.
constexpr const char * REPORTS = "engram_notes_reports";
constexpr const char * START   = "engram_notes_start";

using notes = std::vector<llama_engram_note>;

std::string text_of(const common_chat_msg & message) {
    std::string text = message.content;
    for (const common_chat_msg_content_part & part : message.content_parts) {
        text += part.type == "text" ? part.text + "\n" : "";
    }
    for (const common_chat_tool_call & call : message.tool_calls) {
        text += "\n" + call.arguments;
    }
    std::replace(text.begin(), text.end(), '\0', ' ');
    return text;
}

void prepend(common_chat_msg & message, const std::string & text) {
    if (message.content_parts.empty()) {
        message.content.insert(0, text);
    } else if (message.content_parts[0].type == "text") {
        message.content_parts[0].text.insert(0, text);
    } else {
        common_chat_msg_content_part part;
        part.type = "text";
        part.text = text;
        message.content_parts.insert(message.content_parts.begin(), part);
    }
}

// A prompt with places for notes. The template is given marks in their stead, so it never sees a note's text.
class frame {
public:
    static constexpr int SYSTEM = -1; // any other place is a message's number

    frame(const common_chat_templates * templates, const common_chat_templates_inputs & inputs, const std::string & plain,
            const std::set<int> & places, bool keep_default) {
        common_chat_templates_inputs marked = inputs;
        for (const int place : places) {
            if (place != SYSTEM) {
                prepend(marked.messages[place], mark(place) + GAP);
            }
        }
        const bool has_system = marked.messages[0].role == "system" || marked.messages[0].role == "developer";
        if (places.count(SYSTEM) && has_system) {
            prepend(marked.messages[0], mark(SYSTEM) + GAP);
        } else if (places.count(SYSTEM)) {
            common_chat_msg system;
            system.role    = "system";
            system.content = mark(SYSTEM);
            marked.messages.insert(marked.messages.begin(), system);
        }
        text = common_chat_templates_apply(templates, marked).prompt.str();
        for (const int place : places) {
            if (text.find(mark(place)) == std::string::npos) {
                throw std::invalid_argument("the chat template leaves out the message that was to hold the notes");
            }
        }
        if (places.count(SYSTEM) && !has_system && keep_default) {
            keep_default_system_prompt(plain, places);
        }
    }

    // `start` becomes the prompt up to the end of the system prompt's notes.
    std::string fill(const std::map<int, std::string> & texts, std::string & start) const {
        std::string filled = text;
        for (const auto & [place, notes_text] : texts) {
            start = place == SYSTEM ? text.substr(0, text.find(mark(place))) + notes_text : start;
            string_replace_all(filled, mark(place) + (notes_text.empty() ? GAP : ""), notes_text);
            string_replace_all(filled, mark(place), "");
        }
        return filled;
    }

private:
    std::string mark(int place) const { return secret + std::to_string(place + 1) + "x"; }

    // A template may put a system prompt of its own where a request has none. This puts it back, before the notes.
    void keep_default_system_prompt(const std::string & plain, const std::set<int> & places) {
        std::string bare = text;
        for (const int place : places) {
            string_replace_all(bare, mark(place) + (place == SYSTEM ? "unused" : GAP), "");
        }
        const size_t      at     = bare.find(mark(SYSTEM));
        const std::string before = bare.substr(0, at), after = bare.substr(at + mark(SYSTEM).size());
        if (plain.size() > before.size() + after.size() && string_starts_with(plain, before) && string_ends_with(plain, after)) {
            text.insert(at, plain.substr(at, plain.size() - at - after.size()) + GAP);
            return;
        }
        const size_t head = std::mismatch(plain.begin(), plain.end(), bare.begin(), bare.end()).first - plain.begin();
        if (!string_ends_with(bare, plain.substr(head))) {
            throw std::invalid_argument("with a system prompt, the chat template drops text of its own");
        }
    }

    const std::string secret = "notes" + random_string();
    std::string       text;
};

// Where the notes of each message go. Only users and tools are given any, since an assistant would seem to have said them.
std::vector<int> places_of(const common_chat_templates * templates, const common_chat_templates_inputs & inputs, bool use_system) {
    size_t before = 0;
    if (!inputs.tools.empty() && common_chat_templates_get_caps(templates).at("supports_tools").get<bool>()) {
        before = common_chat_tools_to_json_oaicompat(inputs.tools).dump().size();
    }
    const auto & messages = inputs.messages;
    std::vector<int> places(messages.size(), frame::SYSTEM);
    size_t waiting = 0;
    int    place   = frame::SYSTEM;
    for (size_t i = 0; i < messages.size(); ++i) {
        if (messages[i].role == "user" || (messages[i].role == "tool" && use_system)) {
            place = use_system && before <= NEAR_THE_START ? frame::SYSTEM : i;
            std::fill(places.begin() + waiting, places.begin() + i + 1, place);
            waiting = i + 1;
        }
        before += messages[i].contains_media() ? NEAR_THE_START + 1 : text_of(messages[i]).size();
    }
    std::fill(places.begin() + waiting, places.end(), place);
    return places;
}

// Some templates mark turns and thoughts with ordinary text, such as [INST].
std::vector<std::string> markup_of(const common_chat_session & session) {
    std::vector<std::string> markup = session.thinking_end_tags();
    markup.push_back(session.thinking_start_tag());
    for (const common_chat_msg_delimiter & start : session.message_delimiters().delimiters) {
        markup.push_back(start.delimiter);
    }
    return markup;
}

std::string raw_text(const llama_vocab * vocab, const json & prompt) {
    if (prompt.is_object()) {
        return prompt.contains("prompt_string") ? raw_text(vocab, prompt.at("prompt_string")) : "";
    }
    if (prompt.is_number_integer()) {
        const int64_t token = prompt.get<int64_t>();
        return token >= 0 && token < llama_vocab_n_tokens(vocab) ? common_token_to_piece(vocab, token, true) : "";
    }
    std::string text = prompt.is_string() ? prompt.get<std::string>() : "";
    for (size_t i = 0; prompt.is_array() && i < prompt.size(); ++i) {
        text += raw_text(vocab, prompt.at(i));
    }
    std::replace(text.begin(), text.end(), '\0', ' ');
    return text;
}

// A raw prompt is a string, a list of tokens and strings, or an object that holds one of those.
json after_text(const llama_vocab * vocab, const std::string & text, json prompt) {
    if (prompt.is_object()) {
        prompt["prompt_string"] = after_text(vocab, text, prompt.at("prompt_string"));
        return prompt;
    }
    if (prompt.is_string()) {
        return text + prompt.get<std::string>();
    }
    if (!prompt.is_array() || prompt.empty()) {
        return prompt;
    }
    if (prompt.at(0).is_string()) {
        prompt.at(0) = after_text(vocab, text, prompt.at(0));
        return prompt;
    }
    const bool starts = llama_vocab_get_add_bos(vocab) && prompt.at(0) == llama_vocab_bos(vocab);
    json joined = json::array();
    if (starts) {
        joined.push_back(prompt.at(0));
        prompt.erase(size_t(0));
    }
    joined.insert(common_tokenize(vocab, text, false, false));
    joined.insert(prompt);
    return joined;
}

} // namespace

// The notes for one prompt.
struct server_notes::reading {
    reading(server_notes & server, const json & request, const std::vector<std::pair<std::string, std::string>> & messages) : server(server), request(request) {
        server_engram_choice choice;
        if (request.contains("engram_overlays") && !request.at("engram_overlays").is_null()) {
            choice = server_engram_parse(request.at("engram_overlays"));
        }
        overlays = server_engram_choose(server.current(), choice);
        std::vector<llama_adapter_engram *> adapters;
        for (const common_engram_overlay & overlay : overlays) {
            adapters.push_back(overlay.scale > 0 ? overlay.adapter.get() : nullptr);
        }
        std::vector<llama_chat_message> chat;
        for (const auto & [role, text] : messages) {
            chat.push_back({ role.c_str(), text.c_str() });
        }
        wanted.resize(MOST_NOTES);
        wanted.resize(llama_engram_open_notes(adapters.data(), adapters.size(), chat.data(), chat.size(), wanted.data(), wanted.size()));
        add_brought(std::max<int>(messages.size(), 1) - 1);
    }

    std::string text(const notes & some, std::vector<std::string> markup = {}) const {
        std::string joined(llama_engram_notes_text(server.vocab, some.data(), some.size(), nullptr, 0), '\0');
        llama_engram_notes_text(server.vocab, some.data(), some.size(), joined.data(), joined.size());
        markup.push_back(get_media_marker());
        for (const std::string & given : markup) {
            const std::string spelling = string_strip(given);
            if (spelling.size() > 1 && std::ispunct((unsigned char) spelling[0])) {
                string_replace_all(joined, spelling, spelling.substr(0, 1) + " " + spelling.substr(1));
            }
        }
        return joined;
    }

    // The prompt with as many of the notes as leave room for the reply. `compose` gives it for one note or more.
    json fit(const json & plain, const std::vector<raw_buffer> & files, const std::function<json(const notes &)> & compose) {
        const int64_t room = server.n_ctx - 1 - (int64_t) server.count(plain, files);
        int64_t reply = server.n_predict;
        for (const char * key : { "max_tokens", "max_completion_tokens", "n_predict" }) {
            reply = json_value(request, key, reply);
        }
        const int64_t limit = server.n_ctx - 1 - (reply >= 0 && reply <= room ? reply : std::max<int64_t>(room, 0)/2);
        const auto fits = [&](const notes & some) { return (int64_t) server.count(compose(some), files) <= limit; };
        if (fits(read = wanted)) {
            return compose(read);
        }
        read.clear();
        for (const llama_engram_note & note : wanted) { // so that one note which can never fit does not shut out the rest
            if ((int64_t) common_tokenize(server.vocab, note.text, false).size() <= limit - (server.n_ctx - 1 - room)) {
                read.push_back(note);
            }
        }
        size_t low = 0, high = read.size();
        while (low < high) {
            const size_t middle = (low + high + 1)/2;
            fits(notes(read.begin(), read.begin() + middle)) ? low = middle : high = middle - 1;
        }
        read.resize(low);
        SRV_WRN("the context has room for %zu of the %zu open notes; a larger --ctx-size would take the rest\n", low, wanted.size());
        return read.empty() ? plain : compose(read);
    }

    json report() {
        std::sort(read.begin(), read.end(), [](const llama_engram_note & a, const llama_engram_note & b) {
            return std::tie(a.message, a.hops, a.overlay, a.note) < std::tie(b.message, b.hops, b.overlay, b.note);
        });
        json list = json::array();
        for (const llama_engram_note & note : read) {
            list.push_back(note.overlay == BROUGHT ? json{ { "text", note.text } } :
                           json{ { "text", note.text }, { "overlay", note.overlay }, { "note", note.note } });
        }
        json result = { { "engram_notes", list } };
        if (read.size() < wanted.size()) {
            result["engram_notes_left_out"] = wanted.size() - read.size();
        }
        return result;
    }

    notes wanted, read; // the most needed first

private:
    void add_brought(int message) {
        const json given = json_value(request, "engram_notes", json::array());
        for (size_t i = 0; given.is_array() && i < given.size() && given.at(i).is_string(); ++i) {
            brought.push_back(raw_text(server.vocab, given.at(i)));
        }
        if (!given.is_array() || brought.size() != given.size()) {
            throw std::invalid_argument("give \"engram_notes\" as a list of strings, oldest first");
        }
        notes newest_first;
        for (size_t i = brought.size(); i-- > 0;) {
            if (!string_strip(brought[i]).empty()) {
                newest_first.push_back({ brought[i].c_str(), BROUGHT, int32_t(i), message, BROUGHT });
            }
        }
        wanted.insert(wanted.begin(), newest_first.begin(), newest_first.end());
    }

    server_notes &           server;
    const json &             request;
    server_engram_overlays   overlays; // keeps the notes' texts alive
    std::vector<std::string> brought;
};

void server_notes::set_model(const llama_vocab * new_vocab, int32_t new_n_ctx, int32_t new_n_predict, counter new_count, std::function<void()> new_reload) {
    std::lock_guard<std::mutex> lock(mutex);
    std::tie(vocab, n_ctx, n_predict, count, reload) = std::tie(new_vocab, new_n_ctx, new_n_predict, new_count, new_reload);
    overlays.reset();
}

void server_notes::publish(const server_engram_overlays & now) {
    std::lock_guard<std::mutex> lock(mutex);
    overlays = now;
}

server_engram_overlays server_notes::current() {
    std::unique_lock<std::mutex> lock(mutex);
    const auto changed = [](const common_engram_overlay & overlay) { return overlay.stamp() != overlay.tried; };
    if (!overlays || std::any_of(overlays->begin(), overlays->end(), changed)) {
        lock.unlock();
        reload();
        lock.lock();
    }
    return overlays.value();
}

bool server_notes::has_notes() {
    const server_engram_overlays all = current();
    return std::any_of(all.begin(), all.end(), [](const common_engram_overlay & overlay) {
        return overlay.scale > 0 && llama_adapter_engram_n_notes(overlay.adapter.get()) > 0;
    });
}

void server_notes::add_to_chat(json & request, const common_chat_templates * templates, common_chat_templates_inputs inputs,
        const common_chat_session & session, const std::vector<raw_buffer> & files) {
    std::vector<std::pair<std::string, std::string>> messages;
    for (const common_chat_msg & message : inputs.messages) {
        messages.emplace_back(message.role, text_of(message));
    }
    reading found(*this, request, messages);
    std::string start;
    if (!found.wanted.empty() && !messages.empty()) {
        const std::string plain = request.at("prompt");
        std::vector<int>  places;
        std::set<int>     used;
        const auto make_frame = [&](bool use_system) {
            places = places_of(templates, inputs, use_system);
            used.clear();
            for (const llama_engram_note & note : found.wanted) {
                used.insert(places[note.message]);
            }
            // Facts are read better as the system prompt than after a template's own, but that may say how to think or call tools.
            return frame(templates, inputs, plain, used, inputs.enable_thinking || !inputs.tools.empty());
        };
        const frame framed = [&] {
            try {
                return make_frame(true);
            } catch (const std::exception &) { // the template has no use for a system prompt, or for a tool's text
                return make_frame(false);
            }
        }();
        request["prompt"] = found.fit(plain, files, [&](const notes & some) {
            std::map<int, std::string> texts;
            for (const int place : used) {
                notes here;
                std::copy_if(some.begin(), some.end(), std::back_inserter(here), [&](const auto & note) { return places[note.message] == place; });
                texts[place] = (here.empty() ? "" : HEADING) + found.text(here, markup_of(session));
            }
            return framed.fill(texts, start);
        });
    }
    request[START]   = found.read.empty() ? "" : start;
    request[REPORTS] = json::array({ found.report() });
}

json server_notes::add_to_prompts(json request, bool is_chat) {
    if (is_chat) {
        return request;
    }
    json prompts = request.at("prompt"), reports = json::array();
    const bool several = prompts.is_array() && !json_is_array_and_contains_numbers(prompts);
    for (size_t i = 0; i < (several ? prompts.size() : 1); ++i) {
        json & prompt = several ? prompts.at(i) : prompts;
        const std::string text = raw_text(vocab, prompt);
        reading found(*this, request, { { "user", text } });
        const auto is_there = [&](const llama_engram_note & note) { return text.find(note.text) != std::string::npos; };
        found.wanted.erase(std::remove_if(found.wanted.begin(), found.wanted.end(), is_there), found.wanted.end()); // as after /apply-template
        if (!found.wanted.empty()) {
            prompt = found.fit(prompt, {}, [&](const notes & some) { return after_text(vocab, found.text(some) + GAP, prompt); });
        }
        reports.push_back(found.report());
    }
    request["prompt"] = prompts;
    request[START]    = "";
    request[REPORTS]  = reports;
    return request;
}

json server_notes::report(const json & request, size_t i) {
    return request.at(REPORTS).at(i);
}

json server_notes_reply(json reply, const json & report) {
    json & last = reply.is_array() && !reply.empty() ? reply.back() : reply;
    json & body = last.contains("event") && last.contains("data") ? last.at("data") : last;
    if (body.is_object() && report.is_object()) {
        for (const auto & item : report.items()) {
            body[item.key()] = item.value();
        }
    }
    return reply;
}

std::vector<common_adapter_lora_info> server_notes_loras(std::vector<common_adapter_lora_info> loras, const json & report) {
    for (common_adapter_lora_info & lora : loras) {
        char value[1];
        const bool is_reader = llama_adapter_meta_val_str(lora.ptr, "engraft.reader", value, sizeof(value)) >= 0;
        lora.scale = is_reader && (report.is_null() || report.at("engram_notes").empty()) ? 0 : lora.scale;
    }
    return loras;
}

void server_notes_keep_state(const llama_vocab * vocab, const json & request, const server_tokens & tokens, common_chat_msg_spans & spans) {
    const std::string start = request.at(START);
    if (start.empty()) {
        return;
    }
    const llama_tokens own = common_tokenize(vocab, start, true, true);
    size_t end = 0;
    while (end < std::min(own.size(), tokens.size()) && own[end] == tokens[end]) {
        ++end;
    }
    spans.spans.insert(spans.spans.begin(), { COMMON_CHAT_ROLE_USER, end, 0 });
}
