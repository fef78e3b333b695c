# shellcheck shell=bash disable=SC2154
# The rest of `scripts/demo --stay`, which sets the variables and the functions that are used here.

# create ENTITY FIELDS: prints the new record's id, as a JSON list.
create() { change '{"operation": "create", "entity": "'"$1"'", "fields": {'"$2"'}}'; }
update() { change '{"operation": "update", "ids": '"$1"', "fields": {'"$2"'}}' >/dev/null; }
has_cases() { (($(handoff hospital list --json 2>/dev/null | grep -c '"parkedBehind"') >= $1)); }

cat >handoff.yaml <<YAML
$(connections)
sources:
  accounts: {topic: /data/AccountChangeEvent, start: earliest}
  opportunities: {topic: /data/OpportunityChangeEvent, start: earliest}
routes:
  erp:
    from: [accounts]
    to: {http: {url: "$target/events"}}
  billing:
    from: [opportunities]
    when: .fields.StageName == "Closed Won"
    transform: "{deal: .recordId, name: .fields.Name, cents: (.fields.Amount * 100)}"
    to: {http: {url: "$target/events"}}
  warehouse:
    from: [accounts, opportunities]
    to: {stdout: {}}
YAML
call "$org/sim/actions" -d '{"set_api_usage": {"used": 21400, "allowed": 115000}}' >/dev/null
call "$org/sim/actions" -d '{"set_deliveries": {"used": 9300, "allowed": 50000}}' >/dev/null

heading "Making a few mistakes in the org"
for name in "Northwind Traders" "Harbour Freight Lines" "Blue Fjord Seafood"; do
  id=$(create Account '"Name": "'"$name"'", "Industry": "Transportation", "BillingCity": "Bergen", "AnnualRevenue": 1250000')
  update "$id" '"AnnualRevenue": -'"$((RANDOM % 90 + 10))"'000, "Rating": "Warm"'
  update "$id" '"Rating": "Hot"'
  update "$id" '"Website": "https://example.com"'
done
create Account '"Name": "Alpine Optics", "Phone": "ask reception", "BillingCity": "Graz"' >/dev/null
create Account '"Name": "Cedar & Pine Joinery", "Phone": "n/a", "BillingCity": "Leeds"' >/dev/null
create Account '"Name": "Deep Water Surveys", "BillingCity": "Atlantis"' >/dev/null
create Opportunity '"Name": "Fleet renewal", "StageName": "Closed Won"' >/dev/null

handoff run >/dev/null 2>>handoff.log &
await "the cases" has_cases 7
handoff console --listen "127.0.0.1:${PORT:-0}" >console.link 2>console.log &
await "the console" test -s console.link
link=$(cat console.link)

heading "The console is running. This link signs you in, and Ctrl-C ends the demo"
echo "$link"
echo
echo "For commands such as \`handoff status\`: cd $work; export PATH=${PATH%%:*}:\$PATH SF_CLIENT_SECRET=$SF_CLIENT_SECRET"
if [[ -t 1 && $OSTYPE == darwin* ]]; then
  open "$link"
elif [[ -t 1 && -n ${DISPLAY:-}${WAYLAND_DISPLAY:-} ]] && have xdg-open; then
  (xdg-open "$link" >/dev/null 2>&1 &)
fi

# The org changes Accounts by itself. Deals come in bursts, and one in three is won.
trap 'exit 0' INT TERM
stages=(Prospecting Negotiation "Closed Won")
for ((deal = 1; ; deal++)); do
  create Opportunity '"Name": "Deal '$deal'", "StageName": "'"${stages[deal % 3]}"'", "Amount": '$((RANDOM + 500)) >/dev/null
  if ((deal % 60 < 40)); then sleep 0.1; else sleep 1; fi
done
