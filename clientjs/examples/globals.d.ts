/** The gateway's URL, which the bundler fills in. */
declare const GATEWAY_URL: string
