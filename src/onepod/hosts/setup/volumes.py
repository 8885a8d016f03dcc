"""Turns [[mount]] into the commands that mount buckets and disks. A host keeps and repeats them."""

from __future__ import annotations

from onepod.model.errors import SetupError
from onepod.model.pods import PodInfo
from onepod.model.project import Mount

# Google's packages. It is set-up's apt script that installs from there.
GCSFUSE_SOURCE = """\
command -v gcsfuse >/dev/null && exit
site=https://packages.cloud.google.com/apt key=/usr/share/keyrings/onepod-gcsfuse.asc
if ! grep -rqs gcsfuse- /etc/apt/sources.list.d; then
  sudo -n curl -fsSL --retry 5 -o $key $site/doc/apt-key.gpg
  echo "deb [signed-by=$key] $site gcsfuse-$(. /etc/os-release; echo "$VERSION_CODENAME") main" |
    sudo -n tee /etc/apt/sources.list.d/gcsfuse.list >/dev/null
fi
"""

# $FOLDER is where to mount. Each script prints "mounted" last if it did anything.
_BEGIN = """\
mountpoint -q "$FOLDER" && exit
fail() { echo "$*" >&2; exit 1; }
fusermount -uz "$FOLDER" 2>/dev/null || true  # what a gcsfuse that died has left
mkdir -p "$FOLDER" 2>/dev/null || sudo -n install -d -o "$(id -u)" -g "$(id -g)" "$FOLDER"
[ -z "$(ls -A "$FOLDER")" ] || fail "it holds files that a mount would hide. Move them away"
"""

# Docker's daemon is root, whom FUSE keeps out of a user's mount.
_FOR_DOCKER = """\
others=,allow_other
grep -qs ^user_allow_other /etc/fuse.conf ||
  sudo -n sh -c '{ echo; echo user_allow_other; } >>/etc/fuse.conf' || others=
"""
_BUCKET = """\
bucket=$1 flags=(-o "$2$others" ${3:+"--only-dir=$3"}) known=$(gcsfuse --help 2>&1 || true)
shift 3
for flag; do  # an image may come with a gcsfuse that is older than a flag
  case $known in *"${flag%%=*} "*) flags+=("$flag") ;; esac
done
gcsfuse "${flags[@]}" "$bucket" "$FOLDER"
echo mounted
"""
# What gcsfuse itself turns on for the TPU machine types that it knows. It would also cache
# metadata for ever, and then a host would never see a change to a file that it has read.
_ADVISED = (
    "--implicit-dirs",
    "--rename-dir-limit=200000",
    "--stat-cache-max-size-mb=1024",
    "--type-cache-max-size-mb=128",
    "--metadata-cache-negative-ttl-secs=0",
    "--metadata-cache-ttl-secs=60",
)

_DISK = """\
device=$1 options=$2
found() { sudo -n blkid -p -o value -s "$1" "$device" || true; }
if [ "$(found PTTYPE)" ] && [ ! "$(found TYPE)" ]; then
  parts=("$device"-part*)
  [ ${#parts[@]} = 1 ] && [ -e "${parts[0]}" ] ||
    fail "the disk has a partition table, and not just one partition. Mount it in a step"
  device=${parts[0]}
fi
type=$(found TYPE)
if [ ! "$type" ]; then
  [ "$options" != ro ] || fail "the disk has no file system, and is read-only"
  [ "$(sudo -n python3 -c "$3" "$device")" = blank ] ||
    fail "the disk has no file system but is not blank, so it was not formatted"
  sudo -n mkfs.ext4 -q -m 0 -E "root_owner=$(id -u):$(id -g)" "$device"
fi
case $options,$type in  # a journal cannot be replayed on a disk that is attached read-only
  ro,ext[34]) options=ro,noload ;; ro,xfs) options=ro,norecovery ;;
esac
sudo -n mount -o "$options" "$device" "$FOLDER"
echo mounted
"""
# Reads all of a disk of up to 4 GiB, and of a larger one its ends and 4 GiB spread over the rest.
_IS_BLANK = """\
import os, sys
disk, piece = os.open(sys.argv[1], os.O_RDONLY), 1 << 20
count = -(-os.lseek(disk, 0, os.SEEK_END) // piece)
picked = [*range(64), *range(max(0, count - 64), count), *range(0, count, count // 4096 or 1)]
read = (os.pread(disk, piece, number * piece) for number in picked)
print("blank" if count and all(data == bytes(len(data)) for data in read) else "used")
"""


def command(mount: Mount, info: PodInfo, has_image: bool = False) -> list[str]:
    if mount.disk:
        name = mount.disk.rpartition("/")[2]
        if not (device := dict(info.disks).get(name)):
            raise SetupError(
                f"the disk {name} is not attached to {info.place.name}",
                "A pod gets its disks when it is made: run `onepod down`, then `onepod up`.",
            )
        return disk_command(f"/dev/disk/by-id/google-{device}", mount.read_only)
    bucket, _, folder = mount.source.removeprefix("gs://").partition("/")
    mode = "ro" if mount.read_only else "rw"
    script = (_FOR_DOCKER if has_image else "others=\n") + _BUCKET
    return _script(script, bucket, mode, folder, *_ADVISED)


def disk_command(device: str, read_only: bool) -> list[str]:
    return _script(_DISK, device, "ro" if read_only else "discard", _IS_BLANK)


def _script(script: str, *arguments: str) -> list[str]:
    return ["bash", "--norc", "-e", "-c", _BEGIN + script, "mount", *arguments]
