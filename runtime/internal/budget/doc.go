// Package budget bounds the memory that reading takes for each user.
//
// The size of what is read is known only afterwards. So a read first waits for
// room, and counts as [ReadBytes] while it lasts. Then it counts as what it got,
// until that has been sent or used.
//
// It imports nothing of ours.
package budget
