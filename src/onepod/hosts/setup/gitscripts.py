"""The shell scripts that keep [[setup.repo]] clones. Users' words are only ever their arguments.

Each takes the clone's path first. None of them can lose work: git is never forced over a change
that onepod did not make.
"""

UNREACHED = 75  # the exit code that asks for bundles; lines of output name the remotes
UNREACHED_LINE = "onepod: cannot reach the remote "

_START = r"""
fail() { printf '%s\n' "$@" >&2; exit 1; }
command -v git >/dev/null || fail 'git is not installed. Add it to apt in [setup].'
folder=${1/#\~\//"$HOME"/}
case $folder in /*) ;; *) folder=$PWD/$folder ;; esac
shift
export GIT_TERMINAL_PROMPT=0 GIT_ASKPASS=true
enter() {
  if [ ! -e "$folder/.git" ]; then
    [ -z "$(ls -A "$folder" 2>/dev/null)" ] ||
      fail "$folder holds files and is not a git clone." 'Move it away, or choose another path.'
    git init -q "$folder" 2>/dev/null || git init "$folder"
  fi
  cd "$folder"
}
set_remote() { git remote set-url "$1" "$2" 2>/dev/null || git remote add "$1" "$2"; }
# Every file that is not ignored, as a tree. The user's own index stays as it is.
snapshot() (
  own=$(git rev-parse --git-path index)
  export GIT_INDEX_FILE=$own.onepod
  rm -f "$GIT_INDEX_FILE"
  [ ! -e "$own" ] || cp -p "$own" "$GIT_INDEX_FILE"
  # What Python writes as it installs and imports is nobody's work.
  git add -A -- . ':(exclude,glob)**/__pycache__/**' ':(exclude,glob)**/*.egg-info/**' &&
    git write-tree
)
"""

# The ref or "", then three words for each remote: its name, its URL, and where to fetch it from.
# That is "" for the URL, a bundle under ~, or "-" for nowhere.
CLONE = (
    _START
    + rf"""
ref=$1
shift
enter
unreached=
ssh='ssh -oBatchMode=yes -oConnectTimeout=15 -oStrictHostKeyChecking=accept-new'
[ -n "$(git config core.sshCommand)" ] || export GIT_SSH_COMMAND=${{GIT_SSH_COMMAND:-$ssh}}
while [ $# != 0 ]; do
  set_remote "$1" "$2"
  source=${{3:+$HOME/$3}}
  if [ "$3" = - ]; then
    :
  elif git fetch -q --tags "${{source:-$1}}" "+refs/heads/*:refs/remotes/$1/*"; then
    if [ "$1" = origin ] && [ -n "$source" ]; then
      default=$(cat "$source.head")
    elif [ "$1" = origin ]; then
      default=$(git ls-remote --symref origin HEAD | sed -n 's|^ref: refs/heads/\(.*\)\tHEAD|\1|p')
    fi
    [ -z "$source" ] || rm -f "$source" "$source.head"
  else
    echo "{UNREACHED_LINE}$1"
    unreached=1
  fi
  shift 3
done
[ -z "$unreached" ] || exit {UNREACHED}
"""
    + r"""
ref=${ref:-$default}
[ -n "$ref" ] || fail 'The repository has no default branch. Give a ref.'
commit() { git rev-parse -q --verify "$1^{commit}"; }
branch=
if target=$(commit "refs/remotes/origin/$ref") || target=$(commit "refs/heads/$ref"); then
  branch=$ref
elif ! target=$(commit "$ref"); then
  git fetch -q origin "$ref" 2>/dev/null && target=$(commit FETCH_HEAD) ||
    fail "The repository has no branch, tag or commit $ref."
fi
changed=$(git status --porcelain --untracked-files=no)
if [ -n "$branch" ] && [ "$(git symbolic-ref -q --short HEAD)" = "$branch" ] &&
  commit HEAD >/dev/null; then
  :
elif [ -n "$branch" ] || [ "$(commit HEAD)" != "$target" ]; then
  [ -z "$changed" ] || fail "$folder has uncommitted work, so it was not moved to $ref:" \
    "$changed" 'Commit or stash it there.'
  if commit HEAD >/dev/null && [ -z "$(git for-each-ref --contains HEAD \
    refs/heads refs/remotes refs/tags refs/onepod/pinned)" ]; then
    fail "$folder has commits that are on no branch, so it was not moved to $ref." \
      'Keep them there with: git switch -c NAME'
  fi
  if [ -z "$branch" ]; then
    git checkout -q --no-overwrite-ignore --detach "$target"
    git update-ref refs/onepod/pinned "$target"
  elif commit "refs/heads/$branch" >/dev/null; then
    git checkout -q --no-overwrite-ignore "$branch" --
  else
    git checkout -q --no-overwrite-ignore -b "$branch" --track "origin/$branch"
  fi
fi
if [ -n "$branch" ] && [ -z "$changed" ] && git merge-base --is-ancestor HEAD "$target"; then
  git merge -q --ff-only --no-overwrite-ignore "$target"
fi
[ ! -e .gitmodules ] || [ -n "$changed" ] || git submodule -q update --init --recursive
"""
)

# Prints a commit that stands for the clone as it is now, with its uncommitted work, then a digest
# of its packaging files, the branch, and the folder. The same state gives the same commit.
DESCRIBE = (
    _START
    + r"""
cd "$folder"
tree=$(snapshot)
for role in AUTHOR COMMITTER; do
  export GIT_${role}_NAME=onepod GIT_${role}_EMAIL=onepod GIT_${role}_DATE='@1 +0000'
done
commit=$(git commit-tree --no-gpg-sign -p HEAD -m 'The working tree' "$tree")
git update-ref refs/onepod/shared "$commit"
packaging=$(git ls-tree "$tree" pyproject.toml setup.py setup.cfg | git hash-object --stdin)
printf '%s\n' "$commit" "$packaging" "$(git symbolic-ref -q --short HEAD)" "$folder"
"""
)

# Prints the last commit of the clone's branch that a new clone could get, if it is on one.
PUBLISHED = _START + 'git -C "$folder" merge-base HEAD @{upstream} || true'

# Takes the bundle's path under ~.
BUNDLE = (
    _START
    + r"""
mkdir -p "$(dirname "$HOME/$1")"
git -C "$folder" bundle create "$HOME/$1" refs/onepod/shared --remotes --tags 2>/dev/null
"""
)

# Where to fetch from (HOST:PATH, or a bundle under ~), the branch or "", then names and URLs.
COPY = (
    _START
    + r"""
case $1 in *:*) source=$1 ;; *) source=$HOME/$1 ;; esac
branch=$2
shift 2
enter
while [ $# != 0 ]; do set_remote "$1" "$2"; shift 2; done
mark=$(git rev-parse --git-path onepod-copy)
fetch() {
  GIT_SSH_COMMAND='ssh -F "$HOME/.ssh/config" -oBatchMode=yes -oLogLevel=ERROR' \
    git fetch -q --no-recurse-submodules "$source" +refs/onepod/shared:refs/onepod/shared \
    '+refs/remotes/*:refs/remotes/*' '+refs/tags/*:refs/tags/*'
}
# sshd turns some away when many log in at once.
for try in 1 2 3 4 5 6; do
  said=$(fetch 2>&1) && break
  [[ $said == *kex_exchange* && $try != 6 ]] || fail "$said"
  sleep $((RANDOM % try)).$((RANDOM % 10))
done
[[ $source != /* ]] || rm -f "$source"
new=$(git rev-parse refs/onepod/shared)
last=$(git rev-parse -q --verify refs/onepod/copied) || last=
tree=$(snapshot)
if head=$(git rev-parse -q --verify HEAD); then
  # What is here may go only if worker 0 gave it, has it too, or has it in its history.
  if [ -n "$last" ]; then given=$last^{tree}; else given=HEAD^{tree}; fi
  [ "$tree" = "$(git rev-parse "$given")" ] || [ "$tree" = "$(git rev-parse "$new^{tree}")" ] ||
    [ "$tree" = "$(git rev-parse 'HEAD^{tree}')" ] ||
    fail "$folder has work of its own here, so it was not made like worker 0's:" \
      "$(git diff --name-only "$given" "$tree" | head)" \
      'Carry that to worker 0, or put it aside here with: git stash -u'
  for tip in "$head" $(git rev-parse -q --verify "refs/heads/$branch"); do
    [ -z "$(git rev-list -n1 "$tip" --not "$new" --remotes --tags --glob=refs/onepod/given)" ] ||
      fail "$folder has commits here that worker 0 lacks, so it was left as it is." \
        'Carry them to worker 0, or move the folder away.'
  done
elif [ -n "$(git ls-tree "$tree")" ] && [ "$tree" != "$(git rev-parse "$new^{tree}")" ]; then
  fail "$folder holds files that were never committed, so it was left as it is." 'Move it away.'
fi
GIT_INDEX_FILE=$(git rev-parse --git-path index).onepod git read-tree -m -u "$tree" "$new"
if [ -n "$branch" ]; then
  git update-ref "refs/heads/$branch" "$new^"
  git symbolic-ref HEAD "refs/heads/$branch"
  git branch -q -u "origin/$branch" 2>/dev/null || true
else
  git update-ref --no-deref HEAD "$new^"
fi
git reset -q
git update-ref refs/onepod/copied "$new"
git update-ref "refs/onepod/given/$(git rev-parse HEAD)" HEAD
touch "$mark"
[ ! -e .gitmodules ] || git submodule -q update --init --recursive
"""
)
