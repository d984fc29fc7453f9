// The best rates that this machine reaches, from which the floor of a frame follows.
#pragma once

#include "program.h"

namespace sonant {

constexpr int kTrials = 20;

double measure_bytes_per_second(Device&, std::span<const char> memory, int trials);
double measure_multiply_adds_per_second(Device&, Format);

}  // namespace sonant
