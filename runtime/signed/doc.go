// Package signed posts JSON to an application's back end, signed as Standard Webhooks
// (https://www.standardwebhooks.com). The hook and the webhooks both go through it.
package signed
