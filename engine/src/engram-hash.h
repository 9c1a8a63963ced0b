#pragma once

#include <cstdint>
#include <string>

// FNV-1a. Overlays store its results, so it can never change.
struct engram_hash {
    uint64_t value = 0xcbf29ce484222325;

    void bytes(const void * data, size_t size) {
        for (size_t i = 0; i < size; ++i) {
            value = (value ^ static_cast<const uint8_t *>(data)[i]) * 0x100000001b3;
        }
    }
    void number(uint64_t n)          { bytes(&n, sizeof(n)); }
    void text(const std::string & s) { number(s.size()); bytes(s.data(), s.size()); }
};
