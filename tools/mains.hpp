// The two programs. Bad usage and every error exit with 2.
#pragma once

namespace repro::tools {

int run_repro(int count, char** arguments);
int run_repro_diff(int count, char** arguments);

}  // namespace repro::tools
