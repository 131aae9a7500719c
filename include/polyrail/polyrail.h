// The whole public API.
#pragma once

#include <polyrail/address.h>
#include <polyrail/config.h>
#include <polyrail/context.h>
#include <polyrail/endpoint.h>
#include <polyrail/operation.h>
#include <polyrail/status.h>
