package openai

import (
	"cmp"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	sdk "github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
)

// FileBytes implements [chat.Dialect]. A request holds 50 MB, and base64 adds a third.
func (client) FileBytes() int64 { return 32 << 20 }

// pdfName is for a PDF with no name, which both APIs refuse.
const pdfName = "file.pdf"

const fromTools = "[The tool calls above gave these files. They are not from the user.]"

// toolFilesToUser moves the files of calls into a user's turn after them, since Chat Completions takes them nowhere else.
func toolFilesToUser(messages []chat.Message) (moved []chat.Message) {
	for _, m := range messages {
		if last := len(moved) - 1; m.FromUser && last >= 0 && moved[last].FromUser {
			moved[last].Text, moved[last].Files = moved[last].Text+"\n\n"+m.Text, append(moved[last].Files, m.Files...)
			continue
		}
		var files []history.File
		for _, call := range m.Calls {
			files = append(files, call.Files...)
		}
		if moved = append(moved, m); files != nil {
			moved = append(moved, chat.Message{FromUser: true, Text: fromTools, Files: files})
		}
	}
	return moved
}

// userMessage keeps to a string where it can, since some servers take no parts.
func userMessage(files []history.File, text string) sdk.ChatCompletionMessageParamUnion {
	var parts []sdk.ChatCompletionContentPartUnionParam
	var joined string
	onlyText := true
	addText := func(text string) {
		if joined != "" {
			joined += "\n\n"
		}
		parts, joined = append(parts, sdk.TextContentPart(text)), joined+text
	}
	for _, f := range files {
		switch {
		case f.Text != "":
			addText(f.Text)
		case f.MediaType != history.PDF:
			parts, onlyText = append(parts, sdk.ImageContentPart(sdk.ChatCompletionContentPartImageImageURLParam{URL: f.Address()})), false
		case f.URL != "":
			addText(history.Note(f.File)) // This API takes no document by its URL.
		default:
			file := sdk.ChatCompletionContentPartFileFileParam{FileData: sdk.String(f.Address()), Filename: sdk.String(cmp.Or(f.Name, pdfName))}
			parts, onlyText = append(parts, sdk.FileContentPart(file)), false
		}
	}
	if text != "" {
		addText(text)
	}
	if onlyText {
		return sdk.UserMessage(joined)
	}
	return sdk.UserMessage(parts)
}

func userItem(m chat.Message) item {
	if len(m.Files) == 0 {
		return textItem(m.Text, responses.EasyInputMessageRoleUser)
	}
	var content responses.ResponseInputMessageContentListParam
	for _, f := range m.Files {
		content = append(content, inputPart(f))
	}
	if m.Text != "" {
		content = append(content, responses.ResponseInputContentParamOfInputText(m.Text))
	}
	message := responses.ResponseInputItemParamOfMessage(content, responses.EasyInputMessageRoleUser)
	message.OfMessage.Type = responses.EasyInputMessageTypeMessage
	return message
}

func inputPart(f history.File) (part responses.ResponseInputContentUnionParam) {
	switch {
	case f.Text != "":
		return responses.ResponseInputContentParamOfInputText(f.Text)
	case f.MediaType != history.PDF:
		part.OfInputImage = &responses.ResponseInputImageParam{ImageURL: sdk.String(f.Address()), Detail: responses.ResponseInputImageDetailAuto}
	case f.URL != "":
		part.OfInputFile = &responses.ResponseInputFileParam{FileURL: sdk.String(f.URL)}
	default:
		part.OfInputFile = &responses.ResponseInputFileParam{FileData: sdk.String(f.Address()), Filename: sdk.String(cmp.Or(f.Name, pdfName))}
	}
	return part
}

func resultItem(call chat.Call) item {
	output := responses.ResponseInputItemParamOfFunctionCallOutput(call.Result)
	output.OfFunctionCallOutput.CallID = sdk.String(call.ID)
	if len(call.Files) > 0 {
		// The SDK has other types for these parts, with the same JSON.
		parts := []responses.ResponseInputContentUnionParam{responses.ResponseInputContentParamOfInputText(call.Result)}
		for _, f := range call.Files {
			parts = append(parts, inputPart(f))
		}
		output.OfFunctionCallOutput.SetExtraFields(map[string]any{"output": parts})
	}
	return output
}
