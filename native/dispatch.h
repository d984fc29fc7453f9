#pragma once

#include <vector>

#include "kernels.h"

namespace sonant {

// The kernels that this processor can run, fastest first.
std::vector<const Kernels*> usable_kernels();

}  // namespace sonant
