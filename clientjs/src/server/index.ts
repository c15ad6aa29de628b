// For a back end. Each of these takes a secret, so none belongs in a page.
export {
  type ApprovalRequested,
  type CredentialsAnswer,
  type CredentialsRequest,
  createReceiver,
  type PromptAnswer,
  type PromptRequest,
  type ReceiverOptions,
  type Refusal,
  type RunEnded,
  type SessionDeleted,
} from './receiver.js'
export { signToken, type TokenOptions } from './token.js'
