package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// sudoUser is the user who ran roctap through sudo.
type sudoUser struct {
	syscall.Credential
	name, home string // empty for a UID without a passwd entry
}

// lookupSudoUser returns the user that SUDO_UID and SUDO_GID identify. It returns nil if roctap does not run as root,
// or if SUDO_UID is unset or 0.
func lookupSudoUser() (*sudoUser, error) {
	if os.Geteuid() != 0 || cmp.Or(os.Getenv("SUDO_UID"), "0") == "0" {
		return nil, nil
	}
	uid, uidErr := strconv.ParseUint(os.Getenv("SUDO_UID"), 10, 32)
	gid, gidErr := strconv.ParseUint(os.Getenv("SUDO_GID"), 10, 32)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, fmt.Errorf("SUDO_UID and SUDO_GID must be numbers: %w", err)
	}
	u := &sudoUser{Uid: uint32(uid), Gid: uint32(gid)}

	// Cluster accounts are often in LDAP, which os/user cannot query without cgo. The paths are absolute because
	// the invoking user may control PATH.
	passwdEntry, _ := exec.Command("/usr/bin/getent", "passwd", strconv.FormatUint(uid, 10)).Output()
	if passwdFields := strings.Split(string(passwdEntry), ":"); len(passwdFields) >= 7 {
		u.name, u.home = passwdFields[0], passwdFields[5]
		groups, _ := exec.Command("/usr/bin/id", "-G", "--", u.name).Output() // GPU access requires the group "render" or "video"
		for group := range strings.FieldsSeq(string(groups)) {
			if id, err := strconv.ParseUint(group, 10, 32); err == nil {
				u.Groups = append(u.Groups, uint32(id))
			}
		}
	}
	return u, nil
}

// configureCommand makes cmd run with the credentials and the login environment variables of u.
func (u *sudoUser) configureCommand(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &u.Credential}
	if u.name != "" {
		cmd.Env = append(os.Environ(), "HOME="+u.home, "USER="+u.name, "LOGNAME="+u.name)
	}
}

// runWithFileAccess calls operation with the filesystem credentials of u, or with roctap's own if u is nil.
// The files that operation creates are owned by u from creation, even on NFS with root_squash.
func (u *sudoUser) runWithFileAccess(operation func() error) error {
	if u == nil {
		return operation()
	}
	originalGroups, err := unix.Getgroups()
	if err != nil {
		return err
	}
	groups := make([]int, len(u.Groups))
	for i, group := range u.Groups {
		groups[i] = int(group)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err = setFileCredentials(int(u.Uid), int(u.Gid), groups); err == nil {
		err = operation()
	}
	return errors.Join(err, setFileCredentials(os.Geteuid(), os.Getegid(), originalGroups))
}

// setFileCredentials sets the filesystem UID and GID and the supplementary groups of the calling thread only.
func setFileCredentials(uid, gid int, groups []int) error {
	err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(gid), unix.Setfsuid(uid))
	// setfsuid does not report failure, but a second call returns the UID that is in effect.
	if currentUID, _ := unix.SetfsuidRetUid(uid); err != nil || currentUID != uid {
		return fmt.Errorf("set the filesystem UID to %d, which requires CAP_SETUID and CAP_SETGID: %w", uid, cmp.Or(err, fs.ErrPermission))
	}
	return nil
}

// checkSymlinkOwners fails if the path directory traverses a symlink whose owner is not root, roctap's effective user,
// or u, which may be nil.
func (u *sudoUser) checkSymlinkOwners(directory string) error {
	if _, err := os.Stat(directory); err != nil { // this also rejects a symlink loop, which bounds the recursion
		return err
	}
	traversedPath := ""
	for name := range strings.SplitAfterSeq(directory, "/") {
		link := traversedPath + strings.TrimSuffix(name, "/")
		parent := traversedPath
		traversedPath += name
		destination, err := os.Readlink(link)
		if err != nil {
			continue
		}
		var stat unix.Stat_t
		if err := unix.Lstat(link, &stat); err != nil {
			return err
		}
		if stat.Uid != 0 && int(stat.Uid) != os.Geteuid() && (u == nil || stat.Uid != u.Uid) {
			return fmt.Errorf("%s is a symlink that belongs to user %d, and points to %s", link, stat.Uid, destination)
		}
		if !filepath.IsAbs(destination) {
			destination = parent + destination
		}
		if err := u.checkSymlinkOwners(destination); err != nil {
			return err
		}
	}
	return nil
}
