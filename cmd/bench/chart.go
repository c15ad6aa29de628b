//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"image/color"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// drawChart draws each row's advantage as a bar from 1x, on a scale of doublings,
// so that a loss shows as large as the same win.
func drawChart(path string, rows []*row) error {
	p := plot.New()
	p.Title.Text, p.X.Label.Text = "Holdfast beside its peers", "times better than the peer"
	var titles []string
	var labels plotter.XYLabels
	for i, r := range slices.Backward(rows) {
		if r.Advantage == 0 {
			return errors.New("no chart: it needs both sides of each row")
		}
		doublings, y := math.Log2(r.Advantage), float64(len(rows)-1-i)
		bar, err := plotter.NewBarChart(plotter.Values{doublings}, 16)
		if err != nil {
			return err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, y, 0, color.RGBA{R: 0x1f, G: 0x6f, B: 0xb2, A: 0xff}
		if doublings < 0 {
			bar.Color = color.RGBA{R: 0xd5, G: 0x5e, A: 0xff}
		}
		p.Add(bar)
		titles = append(titles, r.Title+" ("+r.Peer.Name+")")
		labels.XYs = append(labels.XYs, plotter.XY{X: max(doublings, 0), Y: y})
		label := fmt.Sprintf("%sx: %s against %s %s", figure(r.Advantage), figure(median(r.values(r.Ours))), figure(median(r.values(r.Peer))), r.Unit)
		if r.Ours.late() {
			label += fmt.Sprintf(", but p99 over %v", slowest)
		}
		labels.Labels = append(labels.Labels, label)
	}
	figures, err := plotter.NewLabels(labels)
	if err != nil {
		return err
	}
	sans := font.Font{Typeface: "Liberation", Variant: "Sans", Size: 11}
	for i := range figures.TextStyle {
		figures.TextStyle[i].Font, figures.TextStyle[i].YAlign = sans, draw.YCenter
	}
	figures.Offset.X = 6
	p.Add(figures)
	p.NominalY(titles...)
	// Room to spare on each side keeps the bars clear of the titles, and their figures on the page.
	p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = math.Floor(min(p.X.Min, 0))-1, math.Ceil(max(p.X.Max, 1))+3, -0.6, float64(len(rows))-0.4
	var ticks plot.ConstantTicks
	for x := p.X.Min; x <= p.X.Max; x++ {
		ticks = append(ticks, plot.Tick{Value: x, Label: figure(math.Exp2(x)) + "x"})
	}
	p.X.Tick.Marker = ticks
	p.X.Label.TextStyle.Font, p.X.Tick.Label.Font, p.Y.Tick.Label.Font, p.Title.TextStyle.Font = sans, sans, sans, font.From(sans, 14)
	canvas, err := draw.NewFormattedCanvas(900, vg.Length(100+28*len(rows)), strings.TrimPrefix(filepath.Ext(path), "."))
	if err != nil {
		return err
	}
	const margin = 12
	whole := draw.New(canvas)
	whole.SetColor(color.White) // also on a dark page
	whole.Fill(whole.Path())
	p.Draw(draw.Crop(whole, margin, -margin, margin, -margin))
	var image bytes.Buffer
	if _, err := canvas.WriteTo(&image); err != nil {
		return err
	}
	// An SVG only names its font. Arial has the same widths.
	return save(path, bytes.ReplaceAll(image.Bytes(), []byte("font-family:Liberation Sans"), []byte("font-family:Liberation Sans,Arial,sans-serif")))
}
