// An overlay's file, whose tensors are checked as they are read.
#pragma once

#include "engram-internal.h"

#include "ggml-cpp.h"
#include "gguf.h"
#include "llama-impl.h"
#include "llama-mmap.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <string_view>

namespace engram {

constexpr uint32_t FORMAT_VERSION = 3;
constexpr int64_t  MAX_KEY_LENGTH = 16;
constexpr uint64_t MAX_FILE_BYTES = uint64_t(8) << 30;
constexpr size_t   CHUNK_BYTES    = 256 << 10; // checked while they are still in the cache

inline void require(bool holds, std::string_view problem) {
    if (!holds) {
        throw std::runtime_error(std::string(problem) + "; the file is damaged, so copy or write it again");
    }
}

template <typename Bits>
bool all_finite(const uint8_t * data, size_t size, Bits exponent) {
    const Bits * values = reinterpret_cast<const Bits *>(data);
    Bits unfit = 0; // a bool would keep the loop from being vectorised
    for (size_t i = 0; i < size/sizeof(Bits); ++i) {
        unfit |= (values[i] & exponent) == exponent;
    }
    return !unfit;
}

inline bool all_finite(ggml_type type, const uint8_t * data, size_t size) {
    return type == GGML_TYPE_F16 ? all_finite<uint16_t>(data, size, 0x7c00) :
           type == GGML_TYPE_F32 ? all_finite<uint32_t>(data, size, 0x7f800000) : true;
}

class adler32 {
public:
    void add(const uint8_t * data, size_t n_bytes) {
        for (size_t block = 0; block < n_bytes; block += 2048) { // short enough for sums in 32 bits, which vectorise
            const uint32_t size = std::min<size_t>(2048, n_bytes - block);
            uint32_t plain = 0, weighted = 0;
            for (uint32_t i = 0; i < size; ++i) {
                plain    += data[block + i];
                weighted += uint16_t(size - i)*data[block + i];
            }
            sum_of_sums = (sum_of_sums + size*sum + weighted) % 65521;
            sum         = (sum + plain) % 65521;
        }
    }

    uint32_t value() const { return sum_of_sums << 16 | sum; }

private:
    uint64_t sum = 1, sum_of_sums = 0;
};

class overlay_file {
public:
    // The file is opened once, since it may be replaced at any moment.
    explicit overlay_file(const char * path) : handle(open(path), fclose), file(handle.get()) {
        if (file.size() > MAX_FILE_BYTES) {
            throw std::runtime_error("it is larger than 8 GiB, the limit for an overlay; split its facts among several");
        }
        ggml_context * shapes = nullptr;
        gguf.reset(gguf_init_from_file_ptr(handle.get(), { /*no_alloc =*/ true, &shapes }));
        tensors.reset(shapes);
        if (!gguf) {
            throw std::runtime_error("it is not a whole GGUF file; give the .ovl file that `engraft write` made");
        }
        if (gguf_find_key(gguf.get(), "engraft.version") < 0) {
            throw std::runtime_error("it is a GGUF file but no overlay; give the .ovl file that `engraft write` made");
        }
        version = gguf_get_val_u32(gguf.get(), key("engraft.version", GGUF_TYPE_UINT32));
        if (version < 1 || version > FORMAT_VERSION) {
            throw std::runtime_error(format("it has format version %u and this engine reads up to %u; upgrade engraft",
                    version, FORMAT_VERSION));
        }
    }

    llama_engram_fingerprint fingerprint() const {
        const auto hash = [&](const std::string & part) {
            return gguf_get_val_u64(gguf.get(), key("engraft.fingerprint." + part, GGUF_TYPE_UINT64));
        };
        llama_engram_fingerprint result = { hash("shape"), hash("tokenizer"), hash("addressing"), hash("norms"), {} };
        const int64_t id = key("engraft.fingerprint.sample", GGUF_TYPE_ARRAY);
        require(gguf_get_arr_type(gguf.get(), id) == GGUF_TYPE_FLOAT32 && gguf_get_arr_n(gguf.get(), id) == LLAMA_ENGRAM_SAMPLE,
                "its sample of the model's weights has the wrong form");
        memcpy(result.sample, gguf_get_arr_data(gguf.get(), id), sizeof(result.sample));
        return result;
    }

    std::vector<std::string> tensor_names() const {
        std::vector<std::string> names;
        for (int64_t i = 0; i < gguf_get_n_tensors(gguf.get()); ++i) {
            names.push_back(gguf_get_tensor_name(gguf.get(), i));
        }
        return names;
    }

    // A list in the metadata, which is empty if it is absent.
    std::vector<std::string> strings(const std::string & name) const {
        const auto [id, size] = list(name, GGUF_TYPE_STRING);
        std::vector<std::string> items;
        for (size_t i = 0; i < size; ++i) {
            items.push_back(gguf_get_arr_str(gguf.get(), id, i));
        }
        return items;
    }

    std::vector<int32_t> integers(const std::string & name) const {
        const auto [id, size] = list(name, GGUF_TYPE_INT32);
        const int32_t * items = size ? static_cast<const int32_t *>(gguf_get_arr_data(gguf.get(), id)) : nullptr;
        return { items, items + size };
    }

    engram_matrix addresses(const std::string & name) {
        engram_matrix matrix = read(name);
        require(matrix.type == GGML_TYPE_I32, "'" + name + "' is not I32");
        return matrix;
    }

    engram_matrix deltas(const std::string & name, int64_t width) {
        engram_matrix matrix = read(name);
        require(matrix.type == GGML_TYPE_F16 || matrix.type == GGML_TYPE_F32, "'" + name + "' is neither F16 nor F32");
        require(matrix.width == width, "'" + name + "' has the wrong width");
        return matrix;
    }

    // The checksum is Adler-32, of every byte before it. It is checked last, since other faults can be named.
    void verify() {
        const engram_matrix stored = addresses("checksum");
        require(stored.width == 1 && stored.count == 1, "'checksum' has the wrong shape");

        std::vector<uint8_t> chunk(CHUNK_BYTES);
        adler32 checksum;
        file.seek(0, SEEK_SET);
        for (size_t left = start_of(gguf_find_tensor(gguf.get(), "checksum")); left > 0;) {
            const size_t part = std::min(CHUNK_BYTES, left);
            file.read_raw(chunk.data(), part);
            checksum.add(chunk.data(), part);
            left -= part;
        }
        require(checksum.value() == uint32_t(stored.integers()[0]), "its checksum does not match");
    }

    uint32_t version = 0;

private:
    size_t start_of(int64_t id) const { return gguf_get_data_offset(gguf.get()) + gguf_get_tensor_offset(gguf.get(), id); }

    static FILE * open(const char * path) {
        FILE * opened = ggml_fopen(path, "rb");
        if (!opened) {
            throw std::runtime_error(format("%s; check the path", strerror(errno)));
        }
        return opened;
    }

    int64_t key(const std::string & name, gguf_type type) const {
        const int64_t id = gguf_find_key(gguf.get(), name.c_str());
        require(id >= 0 && gguf_get_kv_type(gguf.get(), id) == type, "'" + name + "' is missing or has the wrong type");
        return id;
    }

    std::pair<int64_t, size_t> list(const std::string & name, gguf_type type) const {
        if (gguf_find_key(gguf.get(), name.c_str()) < 0) {
            return { -1, 0 };
        }
        const int64_t id = key(name, GGUF_TYPE_ARRAY);
        require(gguf_get_arr_type(gguf.get(), id) == type, "'" + name + "' has the wrong type");
        return { id, gguf_get_arr_n(gguf.get(), id) };
    }

    engram_matrix read(const std::string & name) {
        const int64_t id = gguf_find_tensor(gguf.get(), name.c_str());
        require(id >= 0, "'" + name + "' is missing");
        const ggml_tensor * tensor = ggml_get_tensor(tensors.get(), name.c_str());
        require(ggml_is_matrix(tensor) && !ggml_is_empty(tensor), "'" + name + "' has the wrong shape");

        const size_t start = start_of(id);
        const size_t size  = ggml_nbytes(tensor);
        require(start <= file.size() && size <= file.size() - start, "it is truncated inside '" + name + "'");

        engram_matrix matrix = { tensor->type, tensor->ne[0], tensor->ne[1], std::unique_ptr<uint8_t[]>(new uint8_t[size]) };
        file.seek(start, SEEK_SET);
        for (size_t done = 0; done < size; done += CHUNK_BYTES) {
            const size_t part = std::min(CHUNK_BYTES, size - done);
            file.read_raw(&matrix.data[done], part);
            require(all_finite(matrix.type, &matrix.data[done], part), "'" + name + "' holds a NaN or an infinity");
        }
        return matrix;
    }

    std::unique_ptr<FILE, int (*)(FILE *)> handle;

    llama_file       file;
    gguf_context_ptr gguf;
    ggml_context_ptr tensors;
};

} // namespace engram
