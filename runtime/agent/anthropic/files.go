package anthropic

import (
	sdk "github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
)

// FileBytes implements [chat.Dialect]. A request holds 32 MB, and base64 adds a third.
func (d *dialect) FileBytes() int64 { return 21 << 20 }

func fileBlock(f history.File) (b block) {
	switch {
	case f.Text != "":
		return sdk.NewTextBlock(f.Text)
	case f.MediaType != history.PDF && f.URL != "":
		return sdk.NewImageBlock(sdk.URLImageSourceParam{URL: f.URL})
	case f.MediaType != history.PDF:
		return sdk.NewImageBlockBase64(f.MediaType, f.Base64)
	case f.URL != "":
		b = sdk.NewDocumentBlock(sdk.URLPDFSourceParam{URL: f.URL})
	default:
		b = sdk.NewDocumentBlock(sdk.Base64PDFSourceParam{Data: f.Base64})
	}
	if f.Name != "" {
		b.OfDocument.Title = sdk.String(f.Name)
	}
	return b
}

// userBlocks puts the files before the text, as the provider advises.
func userBlocks(m chat.Message) (blocks []block) {
	for _, f := range m.Files {
		blocks = append(blocks, fileBlock(f))
	}
	if m.Text != "" {
		blocks = append(blocks, sdk.NewTextBlock(m.Text))
	}
	return blocks
}

func resultBlock(call chat.Call) block {
	result := sdk.NewToolResultBlock(call.ID, call.Result, call.Failed)
	for _, f := range call.Files {
		b := fileBlock(f)
		result.OfToolResult.Content = append(result.OfToolResult.Content,
			sdk.ToolResultBlockParamContentUnion{OfText: b.OfText, OfImage: b.OfImage, OfDocument: b.OfDocument})
	}
	return result
}
