// `polyrail info`: what the library found on this machine, and the settings in effect.
#pragma once

namespace polyrail::cli {

void run_info(bool json);

}  // namespace polyrail::cli
