// Numbers by address, in one array: a map that allocates for each entry takes longer to fill than its file to read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

class engram_index {
public:
    engram_index() : engram_index(0) {}

    // It does not grow, so no more than `most` addresses may be added.
    explicit engram_index(size_t most) : cells(most + most/2 + 1) {}

    bool empty() const { return !used; }

    // -1 if the address has none.
    int32_t find(uint64_t address) const { return cells[place(address)].number; }

    // The address's number, which becomes this one if it had none.
    int32_t add(uint64_t address, int32_t number) {
        cell & found = cells[place(address)];
        if (found.number < 0) {
            found = { address, number };
            used  = true;
        }
        return found.number;
    }

private:
    struct cell {
        uint64_t address = 0;
        int32_t  number  = -1;
    };

    size_t place(uint64_t address) const {
        constexpr uint64_t GOLDEN = 0x9e3779b97f4a7c15;
        uint64_t mixed = address*GOLDEN;
        mixed = (mixed ^ mixed >> 32)*GOLDEN;
        size_t at = (mixed >> 32)*cells.size() >> 32;
        while (cells[at].number >= 0 && cells[at].address != address) {
            at = at + 1 < cells.size() ? at + 1 : 0;
        }
        return at;
    }

    std::vector<cell> cells;
    bool              used = false;
};
