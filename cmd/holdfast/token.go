package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/gateway/jwt"
	"github.com/holdfast-gateway/holdfast/protocol"
)

type tokenCmd struct {
	Sub      string   `required:"" placeholder:"NAME" help:"The user."`
	Space    string   `help:"The space whose sessions the user sees. The default is user:NAME."`
	Access   string   `default:"write" enum:"read,write,admin" help:"read, write, or admin, which may act in any space."`
	Session  []string `placeholder:"ID" help:"Allow only this session. Repeatable."`
	TTL      days     `name:"ttl" default:"24h" help:"How long the token lasts, such as 15m or 30d."`
	jwtFlags `embed:""`
}

func (c *tokenCmd) Validate() error {
	for _, id := range c.Session {
		if !protocol.ValidID(id) {
			return errors.New("--session must be " + protocol.IDRule)
		}
	}
	if c.Access == "admin" && c.Session != nil {
		return errors.New("an admin's token cannot be limited with --session")
	}
	if time.Duration(c.TTL) < time.Second {
		return errors.New("--ttl must be at least 1s")
	}
	return nil
}

func (c *tokenCmd) Run() error {
	cfg, err := c.config()
	if err != nil {
		return err
	}
	if cfg.Secret == nil {
		return errors.New("there is no secret to sign with; set " + secretVariable + " to the server's, or pass --jwt-secret-file")
	}
	token, err := jwt.Sign(cfg, gateway.Principal{
		Sub: c.Sub, Space: c.Space, Sessions: c.Session, ReadOnly: c.Access == "read", Admin: c.Access == "admin",
		Expires: time.Now().Add(time.Duration(c.TTL)),
	})
	if err == nil {
		_, err = fmt.Println(token)
	}
	return err
}
