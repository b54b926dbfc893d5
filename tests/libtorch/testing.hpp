#pragma once

#include <torch/torch.h>

// LibTorch's logging has a macro of this name too.
#undef CHECK

#include "repro/recorder.hpp"
#include "support/testing.hpp"
