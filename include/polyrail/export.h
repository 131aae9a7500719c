// Marks the few symbols that the shared library exports. All others are hidden.
#pragma once

#define POLYRAIL_API [[gnu::visibility("default")]]
