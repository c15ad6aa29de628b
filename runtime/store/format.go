package store

import "errors"

// Format is the version of everything that is stored or exported. A store records it. It
// raises an older one when it is opened for writing, and refuses to open a newer one.
const Format = 2

// ErrFormat says that the store's format has changed since it was opened, because another
// version of the program has migrated it. Each Update and each Ping then fails with it.
var ErrFormat = errors.New("the store has another format than this version writes; upgrade this instance")
